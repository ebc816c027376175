site_name: fwdbwd
site_description: Hidden Markov models for Python and the command line
site_dir: build/site
use_directory_urls: false # so that the pages open from a folder too
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # no requests to other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    primary: blue grey
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members: false
            merge_init_into_class: true
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - Market regimes: guides/markets.md
      - guides/animals.md
      - guides/herd.md
      - guides/patients.md
      - guides/rainfall.md
      - guides/genome.md
      - A tagger and an aligner: guides/tagger.md
  - Topics:
      - api.md
      - Data: data.md
      - learning.md
      - constraints.md
      - formulas.md
      - statistics.md
      - intervals.md
      - subjects.md
      - analysis.md
      - continuous-time.md
      - durations.md
      - Structure: structure.md
      - scale.md
      - Deployment: deployment.md
      - gradients.md
      - Extending: extending.md
      - command-line.md
  - Help:
      - troubleshooting.md
      - coming-from.md
      - hmmlearn.md
  - Reference:
      - reference/models.md
      - reference/results.md
      - reference/learning.md
      - reference/families.md
      - reference/transitions.md
      - reference/plot.md
      - reference/gradients.md
      - reference/adapters.md
      - reference/extending.md
  - How it works:
      - Algorithm: algorithm.md
      - limits.md
      - model-file.md
      - performance.md
      - architecture.md
