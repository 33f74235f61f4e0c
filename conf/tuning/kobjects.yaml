# A huge page has one fault for 512 pages.
defaults:
  - pages
