// Package qemu runs one x86-64 guest: its command line, its threads, its
// console and its end.
package qemu

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

// Program is the emulator, which is looked for in PATH.
const Program = "qemu-system-x86_64"

// Virtio is the NIC model with several queues, and the default.
const Virtio = "virtio-net-pci"

// ChannelName is the virtio serial port that leads to the controller.
const ChannelName = "twice.agent"

// SSHPort, in QEMU's own network namespace, leads to the sshd of a disk.
const SSHPort = 22

// Config describes a guest. Descriptors are numbered as QEMU sees them.
type Config struct {
	KVM    bool
	CPUs   int
	Memory int64 // bytes
	NIC    string
	Ports  []Port

	// Either a kernel, which gets the channel,
	Kernel, Initrd, Cmdline string
	Channel                 int
	// or a disk, which gets a management port.
	Disk, DiskFormat string

	Monitor int
	Args    []string // the user's
}

// Port is a port of the guest on a tap.
type Port struct {
	MAC    net.HardwareAddr
	Queues []int // descriptors of the tap
	Vhost  []int // of /dev/vhost-net: none, or one for each queue
}

// Model returns QEMU's name of a NIC model.
func Model(nic string) string {
	if slices.Contains([]string{"", "virtio", "virtio-net"}, nic) {
		return Virtio
	}
	return nic
}

// CommandLine returns QEMU's arguments. The guest starts paused, with its
// console on stdout. The user's arguments come last, so that they win.
func (c Config) CommandLine() []string {
	args := []string{
		"-name", "twice,debug-threads=on", "-nodefaults", "-no-user-config", "-display", "none", "-S",
		"-smp", strconv.Itoa(c.CPUs), "-m", fmt.Sprintf("%dM", c.Memory>>20), "-serial", "stdio",
		"-chardev", fmt.Sprintf("socket,id=twice-monitor,fd=%d", c.Monitor), "-mon", "chardev=twice-monitor,mode=control",
	}
	if Accelerator(c.Args) == "" {
		accelerator := "tcg"
		if c.KVM {
			accelerator = "kvm"
		}
		args = append(args, "-accel", accelerator)
	}
	if c.KVM {
		args = append(args, "-cpu", "host")
	}
	if c.Disk == "" {
		args = append(args, "-no-reboot", "-kernel", c.Kernel, "-initrd", c.Initrd, "-append", c.Cmdline,
			"-chardev", fmt.Sprintf("socket,id=twice-channel,fd=%d", c.Channel),
			"-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=twice-channel,name="+ChannelName)
	} else {
		disk := strings.ReplaceAll(c.Disk, ",", ",,")
		// The management port is the first, which is where images ask for DHCP. Some wait
		// until they get a gateway. This one leads nowhere, as QEMU's namespace has no link.
		args = append(args,
			"-drive", fmt.Sprintf("if=virtio,snapshot=on,format=%s,file.driver=file,file.filename=%s", c.DiskFormat, disk),
			"-netdev", fmt.Sprintf("user,id=twice-ssh,ipv6=off,hostfwd=tcp::%d-:22", SSHPort),
			"-device", Virtio+",netdev=twice-ssh,romfile=", "-device", "virtio-rng-pci")
	}
	for i, p := range c.Ports {
		args = append(args, p.arguments(fmt.Sprint("twice-port", i), Model(c.NIC))...)
	}
	return append(args, c.Args...)
}

func (p Port) arguments(id, model string) []string {
	tap := fmt.Sprintf("tap,id=%s,fds=%s", id, joined(p.Queues))
	if len(p.Vhost) > 0 {
		tap += ",vhost=on,vhostfds=" + joined(p.Vhost)
	}
	device := fmt.Sprintf("%s,netdev=%s,mac=%s,romfile=", model, id, p.MAC)
	if n := len(p.Queues); n > 1 {
		// An interrupt for each direction of each queue, and two for control.
		device += fmt.Sprintf(",mq=on,vectors=%d", 2*n+2)
	}
	return []string{"-netdev", tap, "-device", device}
}

func joined(numbers []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ":")
}

// Accelerator returns the first accelerator that arguments choose, or "".
func Accelerator(args []string) string {
	for i, arg := range args {
		var options []string
		if i+1 < len(args) {
			options = strings.Split(args[i+1], ",")
		}
		switch flag := "-" + strings.TrimLeft(arg, "-"); {
		case !strings.HasPrefix(arg, "-"):
		case flag == "-enable-kvm":
			return "kvm"
		case flag == "-accel", flag == "-machine", flag == "-M":
			for j, option := range options {
				name, keyed := strings.CutPrefix(option, "accel=")
				bare := flag == "-accel" && j == 0 && !strings.Contains(option, "=")
				if keyed || bare {
					name, _, _ = strings.Cut(name, ":")
					return name
				}
			}
		}
	}
	return ""
}

// CPUs is where on the controller a guest runs.
type CPUs struct {
	Guest []int // dealt out to the guest's CPUs in turn
	IO    []int // for QEMU's other threads, which move the frames
}
