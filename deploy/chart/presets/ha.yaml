# Two replicas of each central service, on different nodes. Combines with any mode.
replicas: 2
spread: DoNotSchedule
