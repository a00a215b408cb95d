# Two replicas of each central service and three NATS servers, on different nodes. Combines with any mode.
replicas: 2
spread: DoNotSchedule
nats:
  replicas: 3
