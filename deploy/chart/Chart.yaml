apiVersion: v2
name: berth
description: Storage-aware scheduling for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# An agent selects its volumes by a field of their CRD, which needs 1.31. The suffix admits versions such as 1.34.1-eks-1.
kubeVersion: ">=1.31.0-0"
keywords: [storage, scheduler, csi, lvm, ceph]
