# No kernel: bundled traces and simulators only.
name: none
