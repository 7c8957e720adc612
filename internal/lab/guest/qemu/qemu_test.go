package qemu

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"

	"twice/internal/testenv/fuzz"
)

func TestCommandLine(t *testing.T) {
	mac := net.HardwareAddr{2, 0, 0, 0, 0, 1}
	for name, c := range map[string]struct {
		config    Config
		want, not []string
	}{
		"a kernel with two queues under KVM": {
			Config{KVM: true, CPUs: 2, Memory: 1 << 30, Kernel: "k", Initrd: "i", Cmdline: "a b", Channel: 9,
				Ports: []Port{{MAC: mac, Queues: []int{3, 5}, Vhost: []int{4, 6}}}},
			[]string{"-accel|kvm", "-cpu|host", "-smp|2|-m|1024M", "-no-reboot|-kernel|k|-initrd|i|-append|a b", "id=twice-channel,fd=9",
				"fds=3:5,vhost=on,vhostfds=4:6|-device|virtio-net-pci,netdev=twice-port0,mac=02:00:00:00:00:01,romfile=,mq=on,vectors=6"},
			[]string{"user,", "-drive"},
		},
		"a disk with a comma in its name": {
			Config{Disk: "/a,snapshot=off", DiskFormat: "qcow2", NIC: "e1000", Ports: []Port{{MAC: mac, Queues: []int{3}}}},
			[]string{"-accel|tcg", "snapshot=on,format=qcow2", "filename=/a,,snapshot=off|", "user,id=twice-ssh,ipv6=off,", "-device|e1000,"},
			[]string{"-no-reboot", "-cpu", "mq=on", "vhost"},
		},
		"the user's accelerator": {
			Config{Args: []string{"-machine", "q35,accel=tcg"}}, []string{"|-machine|q35,accel=tcg$"}, []string{"-accel"},
		},
	} {
		line := strings.Join(c.config.CommandLine(), "|") + "$"
		for _, part := range c.want {
			if !strings.Contains(line, part) {
				t.Errorf("%s: no %q in %s", name, part, line)
			}
		}
		for _, part := range c.not {
			if strings.Contains(line, part) {
				t.Errorf("%s: %q in %s", name, part, line)
			}
		}
	}
}

func TestAccelerator(t *testing.T) {
	for args, want := range map[string]string{
		"": "", "-accel": "", "-M q35": "", "-name accel": "", "-accel tcg,thread=multi": "tcg", "--accel accel=kvm": "kvm",
		"-enable-kvm": "kvm", "-machine q35,accel=kvm:tcg": "kvm", "-cpu max -M accel=tcg": "tcg",
	} {
		if got := Accelerator(strings.Fields(args)); got != want {
			t.Errorf("%q: got %q, want %q", args, got, want)
		}
	}
}

var consoles = []struct {
	text, panic string
	crashed     bool
}{
	{"[ 0.0] Command line: panic=-1 oops=panic\r\nno panic: all is well\r\n", "", false},
	{"[ 1.2] Kernel panic - not syncing: VFS\r\n[ 1.3] ---[ end Kernel panic - not syncing\r\n", "Kernel panic - not syncing: VFS", false},
	{"Fatal trap 12: page fault while in kernel mode\r\npanic: page fault\r\ncpuid = 0\r\n", "panic: page fault", false},
	{"panic: oops\r\n\r\ngoroutine 1 [running]:\r\nKernel panic - not syncing: Attempted to kill init!\r\n", "panic: oops", true},
	{strings.Repeat("x", 5000) + "\npanic: \x1b[2J\n", "panic:  [2J", false},
}

func watch(text string, piece int) (log, panicLine string, crashed bool, alarms int) {
	var saved bytes.Buffer
	c := &console{log: &saved, panicked: func() { alarms++ }}
	for ; text != ""; text = text[min(piece, len(text)):] {
		io.WriteString(c, text[:min(piece, len(text))])
	}
	panicLine, crashed, _ = c.findings()
	return saved.String(), panicLine, crashed, alarms
}

func TestAConsoleShowsAPanicHoweverItIsCut(t *testing.T) {
	for _, c := range consoles {
		for _, piece := range []int{1, 7, 1 << 20} {
			log, line, crashed, alarms := watch(c.text, piece)
			if log != strings.ReplaceAll(c.text, "\r", "") || line != c.panic || crashed != c.crashed || alarms != min(1, len(c.panic)) {
				t.Errorf("%.40q in pieces of %d: panic %q, crashed %v, %d alarms", c.text, piece, line, crashed, alarms)
			}
		}
	}
}

func FuzzConsole(f *testing.F) {
	for _, c := range consoles {
		fuzz.Add(f, c.text, uint8(3))
	}
	f.Fuzz(func(t *testing.T, text string, piece uint8) {
		_, whole, _, _ := watch(text, len(text))
		if _, cut, _, alarms := watch(text, int(piece)+1); cut != whole || alarms > 1 {
			t.Errorf("%q whole, %q in pieces, %d alarms", whole, cut, alarms)
		}
	})
}
