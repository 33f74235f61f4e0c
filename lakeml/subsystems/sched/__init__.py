"""The load balancer. Its features are in conf/probe/sched.yaml, its hook in kmod/sched."""
