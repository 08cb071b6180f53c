"""Start-up, registration in the cluster, and the wiring of all the layers below."""
