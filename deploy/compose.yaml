# The four servers in containers, for development: on loopback, with no passwords worth the name.
#
#   export CASSANDRA_URL=cassandra://127.0.0.1/platform REDIS_URL=redis://127.0.0.1
#   export AMQP_HOST=amqp://guest:guest@127.0.0.1 MONGODB_URL=mongodb://127.0.0.1/platform
name: platform

services:
  scylla:
    image: scylladb/scylla:6.2
    command: --smp 1 --memory 1G --overprovisioned 1 --broadcast-rpc-address 127.0.0.1
    ports: ["127.0.0.1:9042:9042"]
    volumes: ["scylla:/var/lib/scylla"]
  valkey:
    image: valkey/valkey:9.0
    command: valkey-server --appendonly yes
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["valkey:/data"]
  rabbitmq:
    image: rabbitmq:4.2
    hostname: rabbitmq # its data is filed under its name
    ports: ["127.0.0.1:5672:5672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
  mongodb:
    image: mongo:8.0
    ports: ["127.0.0.1:27017:27017"]
    volumes: ["mongodb:/data/db"]

volumes:
  scylla:
  valkey:
  rabbitmq:
  mongodb:
