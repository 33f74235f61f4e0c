# Limits huge pages, each of which has one fault for 512 pages.
defaults:
  - pages
