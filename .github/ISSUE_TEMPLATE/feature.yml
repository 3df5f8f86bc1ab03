name: Feature request
description: Something that splattrain should do
labels: [enhancement]
body:
  - type: textarea
    id: goal
    attributes:
      label: What do you want to do, and what stops you?
      description: For a method, link to its paper. For a file format, attach a small sample.
    validations:
      required: true
