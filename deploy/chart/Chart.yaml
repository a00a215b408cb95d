apiVersion: v2
name: berth
description: Storage-aware scheduling for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# The agents' admission policy needs 1.30. The suffix admits vendors' versions, such as 1.34.1-eks-1.
kubeVersion: ">=1.30.0-0"
keywords: [storage, scheduler, csi, lvm, ceph]
