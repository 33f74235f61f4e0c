# Limits huge pages, each of which has one accessed bit and one fault for 512 pages.
name: pages
settings:
  /sys/kernel/mm/transparent_hugepage/enabled: madvise
