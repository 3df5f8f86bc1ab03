# Run `scripts/make-venv.sh ci` and `pre-commit install` once. The hooks use .venv, so their versions are CI's.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^splattrain/
        pass_filenames: false
      - id: import-linter
        name: import layers
        entry: .venv/bin/lint-imports
        language: system
        files: ^splattrain/
        pass_filenames: false
      - id: shellcheck
        name: shellcheck
        entry: .venv/bin/shellcheck --external-sources
        language: system
        types: [shell]
      - id: hadolint
        name: hadolint
        entry: .venv/bin/hadolint
        language: system
        files: ^Dockerfile\.
