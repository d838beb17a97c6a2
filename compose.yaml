# `docker compose run --rm matrix` checks every agent and writes results/junit.xml.
# Further arguments replace `--all`. See docs/reference/check.md.
services:
  matrix:
    # `./x matrix` makes the same image from a local build, with no registry.
    image: acp-runner/matrix
    build:
      context: .
      dockerfile: images/matrix/Dockerfile
    entrypoint: [acp-runner, check, --junit, /results/junit.xml]
    command: [--all]
    # For downloading parts, through a proxy on the host's loopback too. Machines have no network.
    network_mode: host
    environment:
      DOCKER_HOST: unix:///run/docker.sock
      ACP_RUNNER_HOME: /tmp/acp-runner
      ACP_RUNNER_VAULT: file
      HOME: /root
      # These are passed on where they are set.
      HTTP_PROXY:
      HTTPS_PROXY:
      NO_PROXY:
      npm_config_registry:
    volumes:
      # The machines are this container's siblings. No agent runs in it, and none sees the socket.
      - type: bind
        source: ${ACP_RUNNER_SOCKET:-/var/run/docker.sock}
        target: /run/docker.sock
        bind:
          create_host_path: false
      - ${ACP_RUNNER_RESULTS:-./results}:/results
