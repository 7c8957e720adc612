package experiment

import (
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/textfile"
)

const maxHosts = 256

// LoadLab reads a lab file.
func LoadLab(path string) (*Lab, error) {
	data, err := textfile.Read(path, MaxFile)
	if err != nil {
		return nil, err
	}
	return ParseLab(path, filepath.Dir(path), data)
}

// ParseLab is LoadLab for text that goes by name and whose paths start from dir.
func ParseLab(name, dir string, data []byte) (*Lab, error) {
	root, err := parseTree(name, data)
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	l := &Lab{Name: name, Dir: dir, Text: data}
	c := &checker{name: name}
	lines := map[string]int{}
	for _, s := range flatten(c, labKeys(dir), root) {
		if len(l.Hosts) > maxHosts {
			c.errorf(s.value.line, "more than %d hosts; split the lab", maxHosts)
			break
		}
		s.store(c, l, s.value)
		if len(s.names) > 0 && lines[roleName(s.names[0])] == 0 {
			lines[roleName(s.names[0])] = s.value.line
		}
	}
	// A key that was refused would look missing below.
	if len(c.problems) == 0 {
		l.check(c, lines)
	}
	if err := c.err(); err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Lab) host(name string) *Host {
	name = roleName(name)
	if l.Host(name) == nil {
		l.Hosts = append(l.Hosts, &Host{Name: name, Generator: OwnGenerator, Restart: "none"})
	}
	return l.Host(name)
}

func labKeys(dir string) []key[Lab] {
	return append(nest("hosts.*", hostKeys(dir), func(l *Lab, names []string) *Host { return l.host(names[0]) }),
		plain("speed", "The speed of the links", worded("10Gbps", ParseSpeed), func(l *Lab) *float64 { return &l.Speed }))
}

func hostKeys(dir string) []key[Host] {
	port := matching(portName, "port's name", "ens1f0")
	mac := worded("02:00:00:00:00:02", parseMAC)
	command := func(name, doc, example string, at func(*Host) *string) key[Host] {
		return plain(name, doc, text(example), at)
	}
	gateway := worded("198.18.0.1", func(s string) (netip.Addr, error) {
		p, err := ParsePrefix(s)
		return p.Addr(), err
	})
	address := worded("198.18.0.2/24", parseAddress)
	control := worded("127.0.0.1:4501", func(s string) (string, error) {
		if _, _, err := net.SplitHostPort(s); err != nil {
			return "", fmt.Errorf(`%q is no address with a port; write it like "127.0.0.1:4501"`, clip(s))
		}
		return s, nil
	})
	return append([]key[Host]{
		plain("ssh", "The destination for ssh", matching(regexp.MustCompile(`^[^-\s]\S*$`), "ssh destination", "root@router"), func(h *Host) *string { return &h.SSH }),
		plain("ssh_config", "A configuration file for ssh", existing(dir, "ssh_config"), func(h *Host) *string { return &h.SSHConfig }),
		plain("sudo", "Become root with sudo, which must not ask for a password", boolean(), func(h *Host) *bool { return &h.Sudo }),
		plain("exec", "A command prefix that runs its arguments on the host", words(`["docker", "exec", "-i", "router"]`), func(h *Host) *[]string { return &h.Exec }),
		field("agent", "false drives the host through plain sh", boolean(), func(h *Host, _ []string, v bool) { h.NoAgent = !v }),
		plain("may_differ", "true makes it a note, not an error, where a trial does not leave the host as it found it", boolean(), func(h *Host) *bool { return &h.MayDiffer }),
		plain("mac", "The MAC address of the device's ingress", mac, func(h *Host) *string { return &h.MAC }),
		plain("mac_out", "The MAC address of the device's egress, for traffic both ways", mac, func(h *Host) *string { return &h.MACOut }),
		plain("gateway", "The device's address on the source's link", gateway, func(h *Host) *netip.Addr { return &h.Gateway }),
		plain("port", "The port of a source or sink", port, func(h *Host) *string { return &h.Port }),
		plain("in", "The port towards the source", port, func(h *Host) *string { return &h.In }),
		plain("out", "The port towards the sink", port, func(h *Host) *string { return &h.Out }),
		plain("cpus", "The CPUs that send, count or forward", orNumber(worded("2-5", ParseCPUs)), func(h *Host) *[]int { return &h.CPUs }),
		plain("address", "The port's address; for the device, that of in and then of out", listOf(address), func(h *Host) *[]netip.Prefix { return &h.Address }),
		plain("generator", "What sends or counts the frames", oneOf(OwnGenerator, PktGen, DPDKPktgen, TRex), func(h *Host) *string { return &h.Generator }),
		plain("control", "Where TRex or Pktgen listens, as this host sees it", control, func(h *Host) *string { return &h.Control }),
		field("restart", `Before each trial: "none", "reboot", or a command`, text("reboot"), func(h *Host, _ []string, v string) {
			if h.Restart = v; strings.EqualFold(v, "none") || strings.EqualFold(v, "reboot") {
				h.Restart = strings.ToLower(v)
			}
		}),
		command("ready", "A command on the host that succeeds once it forwards", "pgrep vpp", func(h *Host) *string { return &h.Ready }),
		command("counters", "A command on the host that prints lines of a name and a value", "./counters.sh", func(h *Host) *string { return &h.Counters }),
		command("install", "A command on the controller that installs $TWICE_IMAGE", "./install.sh", func(h *Host) *string { return &h.Install }),
		command("recover", "A command on the controller that power-cycles the host", "./power-cycle.sh", func(h *Host) *string { return &h.Recover }),
		command("console", "A command on the controller that streams the serial console", "./console.sh", func(h *Host) *string { return &h.Console }),
	}, nest("vm", vmKeys(dir), func(h *Host, _ []string) *VM {
		if h.VM == nil {
			h.VM = &VM{}
		}
		return h.VM
	})...)
}

func vmKeys(dir string) []key[VM] {
	return []key[VM]{
		plain("cpus", "The guest's CPUs", whole(1, 1024), func(v *VM) *int { return &v.CPUs }),
		plain("queues", "Queues of each of the guest's ports", whole(1, 256), func(v *VM) *int { return &v.Queues }),
		plain("memory", `The guest's memory: "512M", "2G", or a number of MiB`, orNumber(worded("512M", parseMemory)), func(v *VM) *int64 { return &v.Memory }),
		plain("nic", "QEMU's model of the guest's ports", matching(portName, "NIC model", "virtio"), func(v *VM) *string { return &v.NIC }),
		plain("args", "More arguments for QEMU", words(`["-cpu", "host"]`), func(v *VM) *[]string { return &v.Args }),
		plain("image", "What to boot where the experiment sets no dut.image", existing(dir, "bzImage"), func(v *VM) *string { return &v.Image }),
		plain("user", "The account that ssh reaches in a disk image", matching(portName, "user name", "root"), func(v *VM) *string { return &v.User }),
		plain("key", "That account's private key", existing(dir, "id_ed25519"), func(v *VM) *string { return &v.Key }),
	}
}

// words is a command's arguments, one by one, so that none needs quoting.
func words(example string) valueType[[]string] {
	each := listOf(anything("true", "false"))
	return valueType[[]string]{map[string]any{"type": "array", "items": typed("string")}, func(n *node) ([]string, error) {
		if !n.isList {
			return nil, fmt.Errorf("needs a list of words, like %s, not %s", example, n.describe())
		}
		return each.parse(n)
	}}
}

func parseMemory(s string) (int64, error) {
	m := regexp.MustCompile(`^([0-9]{1,7}) *(?:([mg])(?:i?b)?)?$`).FindStringSubmatch(strings.ToLower(s))
	if m == nil {
		return 0, fmt.Errorf(`%q is no amount of memory; write it like "512M" or "2G"`, clip(s))
	}
	n, _ := strconv.ParseInt(m[1], 10, 64)
	if m[2] == "g" {
		n <<= 10
	}
	if n < 64 {
		return 0, fmt.Errorf(`%q is too little to boot; give at least "64M"`, s)
	}
	return n << 20, nil
}

// LinkBits is the length of a link's prefix where a lab gives only an address.
func LinkBits(a netip.Addr) int {
	if a.Is4() {
		return 24
	}
	return 64
}

func (l *Lab) check(c *checker, lines map[string]int) {
	guest := slices.ContainsFunc(l.Hosts, func(h *Host) bool { return h.VM != nil })
	if len(l.Hosts) == 0 && l.Speed == 0 {
		c.errorf(1, "the lab has no hosts; add [hosts.source], [hosts.dut] and [hosts.sink]")
	}
	for _, h := range l.Hosts {
		line := lines[h.Name]
		h.Place = c.place(line)
		fail := func(format string, args ...any) {
			c.errorf(line, "host %s: %s", clip(h.Name), fmt.Sprintf(format, args...))
		}
		ways := 0
		for _, has := range []bool{h.SSH != "", len(h.Exec) > 0, h.VM != nil} {
			if has {
				ways++
			}
		}
		switch {
		case !hostName.MatchString(h.Name):
			fail("a host's name has only letters, digits, - and _; rename it")
		case ways > 1:
			fail("has several ways in; keep one of ssh, exec and vm")
		case h.VM != nil && !slices.Contains(Roles, h.Name):
			fail("only source, dut and sink can be a vm; remove this host")
		case guest && h.VM == nil && ways > 0:
			fail("beside a vm, Twice makes the other hosts itself; remove this host, or make it a vm too")
		case h.Name != DUT && (h.Gateway.IsValid() || h.MACOut != "" && h.Out == ""):
			fail("gateway and mac_out describe the device, and have no effect here; move them to [hosts.dut]")
		case h.Control != "" && !h.Outside():
			fail("control has no effect with Twice's own generator; set generator, or remove it")
		case guest:
		case ways == 0 && (h.Sudo || h.NoAgent):
			fail("sudo and agent have no effect without a way in; add ssh or exec, or remove them")
		case ways == 0 && h.Name != DUT:
			fail("has no way in; add ssh or exec")
		case ways == 0 && h.MAC == "" && !h.Gateway.IsValid():
			fail("has no way in; add ssh, exec or vm, or for a device that Twice may not touch, its mac or gateway")
		case ways == 0 && (h.Ready != "" || h.Counters != "" || h.Restart == "reboot"):
			fail("ready, counters and a reboot need a way in; add ssh or exec, or remove them")
		case h.SSHConfig != "" && h.SSH == "":
			fail("ssh_config has no effect without ssh; add that, or remove it")
		case h.Name == DUT && h.Port != "":
			fail("the device's ports are in and out; rename port")
		case (h.Name == Source || h.Name == Sink) && h.In+h.Out != "":
			fail("a source or sink has one port; write port = …")
		}
	}
}
