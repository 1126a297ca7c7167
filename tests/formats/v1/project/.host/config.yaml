mcpServers:
  $include: ../servers.yaml
floor: 2
