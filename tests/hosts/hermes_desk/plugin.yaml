name: desk
kind: platform
version: 0.1.0
