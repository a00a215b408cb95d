# Places the volumes of OpenEBS, TopoLVM and LINSTOR. Runs nothing privileged.
mode: scheduler-only
