// Package guest is the lab whose device is a QEMU guest, booted anew for every
// trial. Source and sink are namespaces, and their ports are the guest's taps:
//
//	source         guest          sink
//	  src0 ──── in0     out0 ──── sink0
//
// A tap counts what the guest has no room for as tx_dropped, so the ledger sees
// the device's ingress loss where it does in the local lab.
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
	File    *experiment.Lab // whose device has a VM
	Cases   []*experiment.Case
	Measure experiment.Measure
	// Tools returns the programs that the measurement needs on the device. It may be nil.
	Tools    func(*experiment.Case, lab.Info) []device.Tool
	Progress io.Writer
}

// shape returns the guest's CPUs in a case, and the queues of each port.
func shape(vm *experiment.VM, c *experiment.Case) (cpus, queues int) {
	cpus = cmp.Or(c.Device.Cores, vm.CPUs, 1)
	if qemu.Model(vm.NIC) != qemu.Virtio {
		return cpus, 1
	}
	return cpus, max(cmp.Or(c.Device.Cores, vm.Queues, cpus), c.Tuning[experiment.DUT].NIC.Queues)
}

// placement is the controller's CPUs for each part of a rig.
type placement struct{ source, sink, guest, io []int }

// coresWanted is how many cores a guest's lab can use: one to send, the guest's,
// and one to move frames in and out of it.
func coresWanted(cpus int) int { return cpus + 2 }

// place deals cores out. The generator keeps one to itself, since it never sleeps.
func place(cores []int, cpus int) placement {
	p := placement{source: cores[:1], sink: cores[:1], guest: cores[max(min(1, len(cores)-1), len(cores)-cpus):]}
	if p.io = p.guest; len(cores) >= coresWanted(cpus) {
		p.io, p.sink = cores[1:2], cores[1:2]
	}
	return p
}

// stated returns the placement that a lab file gives with its cpus keys.
func stated(file *experiment.Lab, cpus int) (p placement, ok bool) {
	of := func(name string) []int {
		if h := file.Host(name); h != nil {
			return h.CPUs
		}
		return nil
	}
	source, dut, sink := of(experiment.Source), of(experiment.DUT), of(experiment.Sink)
	if len(source) == 0 || len(dut) == 0 {
		return p, false
	}
	p = placement{source: source, sink: source[:1], guest: dut[:min(cpus, len(dut))], io: dut}
	if len(dut) > cpus {
		p.io = dut[cpus:]
	}
	if len(sink) > 0 {
		p.sink = sink
	}
	return p, true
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
			return refuse("Twice makes and names the ports of a guest's lab; remove port, in, out and mac, and use $TWICE_PORT, $TWICE_IN and $TWICE_OUT in steps")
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
func (o *Options) tools(c *experiment.Case, info lab.Info) []device.Tool {
	tools := device.Tools(device.Linux, c.Device)
	if o.Tools != nil {
		tools = append(tools, o.Tools(c, info)...)
	}
	return tools
}

// contents lists what a case may use in a Linux guest.
func (o *Options) contents(c *experiment.Case, info lab.Info) initramfs.Contents {
	dut := o.File.Host(experiment.DUT)
	driver := nicModules[qemu.Model(dut.VM.NIC)]
	scripts := append(inputScripts(c.Tuning[experiment.DUT].Files), dut.Ready, dut.Counters, driver, "nft") // nft traces probes
	for _, tool := range o.tools(c, info) {
		scripts = append(scripts, tool.Name)
	}
	for _, steps := range c.Steps[experiment.DUT] {
		for _, s := range steps {
			scripts = append(scripts, s.Run)
		}
	}
	for _, value := range c.Vars {
		scripts = append(scripts, value)
	}
	if command := o.Measure.Command; command.Host == "" || command.Host == experiment.DUT {
		scripts = append(scripts, command.Run)
	}
	passthrough := strings.Contains(strings.Join(dut.VM.Args, " "), "vfio-pci")
	return initramfs.Contents{Words: initramfs.Words(scripts...), AllNICs: driver == "" || passthrough}
}

// inputScripts returns the text of the shell scripts among dut.files.
func inputScripts(root string) (scripts []string) {
	const maxScript = 1 << 20
	if root, _ = filepath.EvalSymlinks(root); root == "." {
		return nil
	}
	filepath.Walk(root, func(path string, info os.FileInfo, err error) error {
		if err != nil || !info.Mode().IsRegular() || info.Size() > maxScript {
			return nil // sending the files reports what is wrong with them
		}
		if text, _ := os.ReadFile(path); strings.HasPrefix(string(text), "#!") || strings.HasSuffix(path, ".sh") {
			scripts = append(scripts, string(text))
		}
		return nil
	})
	return scripts
}
