site_name: bidsssm
strict: true
validation:
  anchors: warn
  omitted_files: warn
theme:
  name: material
  font: false  # loads nothing from elsewhere
  features: [navigation.sections, content.code.copy]
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            show_signature_annotations: true
nav:
  - index.md
  - Worked examples: [patient.md, tutorial.md, elsewhere.md, python.md]
  - Your data: [exports.md, import.md, pipelines.md, inputs.md, tables.md, sites.md, scanvp.md]
  - Running it: [containers.md, clusters.md, platforms.md]
  - Reference:
      [commands.md, study-file.md, outputs.md, api.md, alignment.md, methods.md, validation.md, papers.md, benchmarks.md, glossary.md]
  - contributing.md
