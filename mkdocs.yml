site_name: lakeml
site_description: Machine learning in a stock Linux kernel
site_dir: build/site
# Links then end in .html, so the site also opens straight from the disk.
use_directory_urls: false

theme:
  name: readthedocs
  # It would be loaded from another host. Pygments highlights the code instead.
  highlightjs: false
  navigation_depth: 3
extra_css: [site.css]
plugins: [search]
hooks: [scripts/mkdocs_hooks.py]

markdown_extensions:
  - toc:
      permalink: "#"
  - codehilite:
      guess_lang: false
      noclasses: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - getting-started.md
  - concepts.md
  - How-to guides:
      - how-to/run-experiments.md
      - how-to/study-traces.md
      - how-to/retrain-and-push.md
      - how-to/write-an-experiment.md
      - how-to/compare-with-the-kernel.md
      - how-to/learn-a-kernel-function.md
      - how-to/let-your-model-decide.md
      - how-to/example-sched-ext.md
      - how-to/example-tcp.md
      - how-to/example-prefetch.md
      - how-to/use-real-hardware.md
  - Papers:
      - papers/mllb.md
      - papers/forced-migrations.md
      - papers/linnos.md
      - papers/kml.md
      - papers/kleio.md
      - papers/klocs.md
      - papers/lake.md
      - papers/sbpf.md
      - papers/wave.md
  - Reference:
      - reference/commands.md
      - reference/configuration.md
      - reference/keys.md
      - reference/python.md
      - reference/targets.md
      - reference/probes.md
      - reference/history.md
      - reference/traces.md
      - reference/models.md
      - reference/networks.md
      - reference/forests.md
      - reference/live.md
      - reference/decisions.md
      - reference/speed.md
      - reference/formats.md
      - reference/limits.md
      - reference/trust.md
  - Kernel modules:
      - reference/abi.md
      - reference/registry.md
      - reference/mirror.md
      - reference/readahead.md
      - reference/prefetch.md
      - reference/prefetch-workloads.md
      - reference/tiering.md
      - reference/knodes.md
      - reference/lambda.md
      - reference/agents.md
      - reference/worker.md
  - Internals:
      - architecture.md
      - development.md
