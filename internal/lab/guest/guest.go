// Package guest is the lab of QEMU guests, booted anew for every trial. A source
// or sink that is no guest is a namespace, whose port is the device's tap:
//
//	source         guest          sink
//	  src0 ──── in0     out0 ──── sink0
//
// A tester that is a guest stands behind such a namespace, which is then only a bridge:
//
//	guest      namespace      device
//	 src0 ──── cable0─src0 ──── in0
//
// A tap counts what its guest has no room for as tx_dropped, so the ledger sees
// each guest's ingress loss whatever its driver.
package guest

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/guest/initramfs"
	"twice/internal/lab/guest/qemu"
	"twice/internal/plan/device"
)

// Options shape a guest lab.
type Options struct {
	File    *experiment.Lab // in which some host has a VM
	Cases   []*experiment.Case
	Measure experiment.Measure
	// Tools returns the programs that the measurement needs, by host. It may be nil.
	Tools    func(*experiment.Case, lab.Info) map[string][]device.Tool
	Progress io.Writer
}

// shape returns a guest's CPUs in a case, and the queues of each port.
func shape(h *experiment.Host, c *experiment.Case) (cpus, queues int) {
	cores := 0
	if h.Name == experiment.DUT {
		cores = c.Device.Cores
	}
	cpus = cmp.Or(cores, h.VM.CPUs, 1)
	if qemu.Model(h.VM.NIC) != qemu.Virtio {
		return cpus, 1
	}
	return cpus, max(cmp.Or(cores, h.VM.Queues, cpus), c.Tuning[h.Name].NIC.Queues)
}

// checkFile refuses the keys that a guest's lab would otherwise pass over.
func checkFile(file *experiment.Lab) error {
	_, placed := stated(file, 1)
	for _, h := range file.Hosts {
		refuse := func(why string) error { return fault.Inputf("%s: host %s: %s", h.Place, h.Name, why) }
		switch {
		case !slices.Contains(experiment.Roles, h.Name):
			return refuse("a guest's lab has only source, dut and sink; remove this host")
		case h.Port+h.In+h.Out+h.MAC+h.MACOut != "":
			return refuse("Twice makes and names the ports of a guest's lab; " +
				"remove port, in, out and mac, and use $TWICE_PORT, $TWICE_IN and $TWICE_OUT in steps")
		case h.Install+h.Recover+h.Console != "":
			return refuse("Twice boots a guest and saves its console itself; remove install, recover and console")
		case h.Restart != "" && h.Restart != "none" && (h.VM == nil || h.Restart != "reboot"):
			return refuse("every trial in a guest's lab starts afresh; remove restart, or make it a startup step")
		case len(h.CPUs) > 0 && !placed:
			return refuse("cpus names this machine's CPUs, so give it for both source and dut; the number of the guest's is vm.cpus")
		}
	}
	return nil
}

// nicModules has the drivers of QEMU's usual NIC models.
var nicModules = map[string]string{
	qemu.Virtio: "virtio_net", "e1000": "e1000", "e1000e": "e1000e", "igb": "igb", "vmxnet3": "vmxnet3", "rtl8139": "8139cp",
}

// tools returns the programs without which a case can't run in a Linux guest.
func (o *Options) tools(name string, c *experiment.Case, info lab.Info) (tools []device.Tool) {
	if name == experiment.DUT {
		tools = device.Tools(device.Linux, c.Device)
	}
	if o.Tools != nil {
		tools = append(tools, o.Tools(c, info)[name]...)
	}
	return tools
}

// contents lists what a case may use in a Linux guest.
func (o *Options) contents(h *experiment.Host, c *experiment.Case, info lab.Info) initramfs.Contents {
	driver := nicModules[qemu.Model(h.VM.NIC)]
	scripts := append(inputScripts(c.Tuning[h.Name].Files), h.Ready, h.Counters, driver, "nft") // nft traces probes
	for _, tool := range o.tools(h.Name, c, info) {
		scripts = append(scripts, tool.Name)
	}
	for _, steps := range c.Steps[h.Name] {
		for _, s := range steps {
			scripts = append(scripts, s.Run)
		}
	}
	for _, value := range c.Vars {
		scripts = append(scripts, value)
	}
	if command := o.Measure.Command; cmp.Or(command.Host, experiment.DUT) == h.Name {
		scripts = append(scripts, command.Run)
	}
	passthrough := strings.Contains(strings.Join(h.VM.Args, " "), "vfio-pci")
	return initramfs.Contents{Words: initramfs.Words(scripts...), AllNICs: driver == "" || passthrough}
}

// inputScripts returns the text of the shell scripts among dut.files.
func inputScripts(root string) (scripts []string) {
	const maxScript = 1 << 20
	root, _ = filepath.EvalSymlinks(root)
	if root == "." { // which is what "" becomes
		return nil
	}
	filepath.Walk(root, func(path string, info os.FileInfo, err error) error {
		if err != nil || !info.Mode().IsRegular() || info.Size() > maxScript {
			return nil // sending the files reports what is wrong with them
		}
		text, _ := os.ReadFile(path)
		if strings.HasPrefix(string(text), "#!") || strings.HasSuffix(path, ".sh") {
			scripts = append(scripts, string(text))
		}
		return nil
	})
	return scripts
}
