package results

import (
	"cmp"
	"strings"
)

// Device is what a case ran on. Without a device that is the source.
type Device struct {
	Kernel    string `json:"kernel,omitempty"`
	Processor string `json:"processor,omitempty"`
	Ports     string `json:"ports,omitempty"`
}

// DeviceOf reads a host's facts.
func DeviceOf(facts map[string]string) Device {
	system := systemNames[facts["system"]]
	d := Device{Kernel: strings.TrimSpace(cmp.Or(system, facts["system"]) + " " + facts["kernel"]), Ports: facts["driver"]}
	d.Processor = cmp.Or(facts["cpu"], facts["machine"])
	switch n := facts["cpus"]; n {
	case "":
	case "1":
		d.Processor += " with 1 CPU"
	default:
		d.Processor += " with " + n + " CPUs"
	}
	return d
}

var systemNames = map[string]string{"linux": "Linux", "freebsd": "FreeBSD", "openbsd": "OpenBSD"}

// Or fills in what d lacks.
func (d Device) Or(other Device) Device {
	return Device{cmp.Or(d.Kernel, other.Kernel), cmp.Or(d.Processor, other.Processor), cmp.Or(d.Ports, other.Ports)}
}

func (d Device) String() string {
	text := strings.TrimSuffix(d.Kernel+" on "+d.Processor, " on ")
	if d.Ports != "" {
		text += ", ports: " + d.Ports
	}
	return strings.TrimPrefix(text, ", ")
}
