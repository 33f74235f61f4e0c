# A throw-away virtual machine on this host.
name: guest
