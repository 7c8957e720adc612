package ether

// Virtual reports whether a driver's ports are a hypervisor's.
func Virtual(driver string) bool {
	switch driver {
	case "virtio_net", "vmxnet3", "hv_netvsc", "vif", "vtnet", "vio", "vmx", "hn", "hvn", "xn", "xnf":
		return true
	}
	return false
}
