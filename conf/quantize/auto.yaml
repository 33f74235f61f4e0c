precision: auto
