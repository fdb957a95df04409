"""Storage, locks, hosts, devices, downloads and progress: what every other room stands on."""
