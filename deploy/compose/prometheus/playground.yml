# These do not run against your own cluster.
- targets:
    - admission-webhook:8080
    - node-1:8080
    - node-2:8080
    - node-3:8080
