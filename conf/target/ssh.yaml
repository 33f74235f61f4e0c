# Another machine, reached by ssh. It needs target.host.
name: ssh
