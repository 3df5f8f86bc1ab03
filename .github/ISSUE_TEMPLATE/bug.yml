name: Bug report
description: An error, a crash, a poor splat or a slow run
labels: [bug]
body:
  - type: textarea
    id: problem
    attributes:
      label: What happened, and what did you expect?
    validations:
      required: true
  - type: textarea
    id: command
    attributes:
      label: The command and its output
      description: For a long log, the start and the last 30 lines are enough.
      render: text
    validations:
      required: true
  - type: textarea
    id: doctor
    attributes:
      label: Output of `splattrain doctor`
      description: Run it in the same environment. If splattrain does not install, give your system, Python and GPU.
      render: text
    validations:
      required: true
  - type: textarea
    id: scene
    attributes:
      label: Output of `splattrain inspect SCENE`
      description: If the problem depends on the scene. Say which program made the scene, and link to it if you can.
      render: text
