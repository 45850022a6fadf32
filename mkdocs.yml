site_name: mushin
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Running: [sweeps.md, dataset.md, resuming.md, workers.md, jit.md, launchers.md]
  - Hydra: [command-line.md, configs.md, workflows.md]
  - Papers: [compare.md, statistics.md, selection.md, many-tasks.md, figures.md, result-files.md]
  - CI: [gate.md, gate-statistics.md]
  - Models: [evaluation.md, study.md, suite.md, custom-task.md, llm.md]
  - Training: [training.md, tuning.md, data-parallel.md]
  - Finished runs: [looking-at-runs.md, mcp.md, folder-format.md]
  - Reference: [api.md, migrating.md, performance.md, architecture.md]
