# Runs examples/demo on the embedded server. For your own mesh, mount your files in place of the demo's.
services:
  mesh:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # Agents start processes, and something has to reap the orphans among them.
    init: true
    # Compose can't exempt an exit code, so a wrong mesh.toml is retried too, with growing pauses.
    restart: unless-stopped
    # Longer than [mesh] shutdown_grace, so that running turns can finish.
    stop_grace_period: 60s
    env_file:
      - path: secrets.env
        required: false
    volumes:
      - ../examples/demo/mesh.toml:/mesh/mesh.toml:ro
      - ../examples/demo/demo_agents.py:/mesh/demo_agents.py:ro
      - state:/mesh/.agentmesh

volumes:
  state:
