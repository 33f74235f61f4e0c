name: guest
