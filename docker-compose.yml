services:
  classifyd:
    build: .
    ports:
      - 127.0.0.1:8000:8000
    environment:
      # Requests reach the container from Docker's bridge, which is another machine to it.
      # What keeps other machines out is the loopback address above.
      CLASSIFYD_NO_AUTH: "1"
      # Otherwise a web page could reach the service under its own name, by DNS rebinding.
      CLASSIFYD_ALLOWED_HOSTS: localhost,classifyd
    volumes:
      - data:/data
    init: true
    stop_grace_period: 30s # Longer than CLASSIFYD_SHUTDOWN_SECONDS.
    restart: unless-stopped

volumes:
  data:
