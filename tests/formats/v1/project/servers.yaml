desk:
  command: sample-desk
