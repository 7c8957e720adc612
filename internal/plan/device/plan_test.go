package device

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/testenv/fuzz"
)

func TestRefusalsNameWhatWouldWork(t *testing.T) {
	for _, c := range []struct {
		system string
		d      experiment.Device
		want   string
	}{
		{Linux, experiment.Device{Firewall: "pf"}, `"nftables"`},
		{FreeBSD, experiment.Device{Firewall: "nftables"}, `"pf" or "ipfw"`},
		{OpenBSD, experiment.Device{Firewall: "ipfw"}, `"pf"`},
		{"darwin", experiment.Device{}, `"custom"`},
		{Linux, experiment.Device{Mode: experiment.Fast, Rules: 1}, `"route"`},
		{OpenBSD, experiment.Device{Mode: experiment.Fast}, `"route"`},
		{Linux, experiment.Device{Mode: experiment.Bridge, NAT: true}, `"bridge-route"`},
		{Linux, experiment.Device{Mode: experiment.Bridge, Routes: 1}, `"bridge-route"`},
		{Linux, experiment.Device{Mode: experiment.Custom, Rules: 1}, "startup step"},
		{OpenBSD, experiment.Device{Jail: true}, "leave dut.jail out"},
	} {
		if err := Check(c.system, c.d); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v on %s gives %v, want a refusal with %s", c.d, c.system, err, c.want)
		}
	}
}

func TestCustomAndWireChangeNothing(t *testing.T) {
	for _, mode := range []experiment.Mode{experiment.Custom, experiment.Wire} {
		s := setup(Linux, experiment.Device{Mode: mode, Cores: 2}, 4)
		if changes, err := Plan(s); changes != nil || err != nil || Tools(Linux, s.Device) != nil {
			t.Errorf("%s: %v, %v", mode, changes, err)
		}
	}
}

func TestOnlyAHostOfItsOwnGetsHostWideChanges(t *testing.T) {
	for _, namespace := range []bool{true, false} {
		for _, mode := range []experiment.Mode{experiment.Route, experiment.Bridge, experiment.Receive} {
			s := setup(Linux, experiment.Device{Mode: mode, Firewall: "iptables", Stateful: true, Cores: 2}, 4)
			s.Namespace, s.Disposable, s.Flows = namespace, true, 1_000_000
			changes, err := Plan(s)
			check(t, err)
			var wide []string
			for _, c := range changes {
				if c.Outside || c.Kind == NIC || c.Kind == Sysctl && HostWide(c.Name) {
					wide = append(wide, c.String())
				}
			}
			sized := slices.Contains(wide, `set the sysctl net.netfilter.nf_conntrack_max to "2001000"`)
			if namespace && wide != nil || !namespace && !sized {
				t.Errorf("%s with Namespace = %v: %q", mode, namespace, wide)
			}
		}
	}
}

func TestExtraRoutesCoverTheDestinationsFirst(t *testing.T) {
	for family, want := range map[int]string{
		4: "4096 198.19.16.0/32 198.19.31.255/32;904 240.0.0.0/32 240.0.3.135/32;",
		6: "5000 2001:2:0:8010::/128 2001:2:0:8010::1387/128;",
	} {
		changes, err := Plan(setup(Linux, experiment.Device{Mode: experiment.Route, Routes: 5000}, family))
		check(t, err)
		got := ""
		for _, c := range changes {
			if c.Kind == Routes {
				all := slices.Collect(c.Prefixes())
				got += fmt.Sprint(len(all), " ", all[0], " ", all[len(all)-1], ";")
			}
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestBadInputChangesNothing(t *testing.T) {
	for name, spoil := range map[string]func(*Setup){
		"port":    func(s *Setup) { s.In[0].Port = "a;b" },
		"option":  func(s *Setup) { s.In[0].Port = "-a" },
		"MAC":     func(s *Setup) { s.In[0].PeerMAC = "02:00" },
		"VLAN":    func(s *Setup) { s.In[0].VLAN = 4095 },
		"family":  func(s *Setup) { s.In[0].Peer = netip.IPv6Loopback() },
		"no port": func(s *Setup) { s.Out = nil },
	} {
		s := setup(Linux, experiment.Device{Mode: experiment.Route}, 4)
		spoil(&s)
		if changes, err := Plan(s); changes != nil || fault.Of(err) != fault.Input {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, tuning := range []experiment.Tuning{
		{Sysctl: map[string]string{"net/../../etc/x": "1"}}, {Sysctl: map[string]string{"net.ipv4.ip_forward": "1\n2"}},
		{NIC: experiment.NIC{CPUs: "5-2"}}, {NIC: experiment.NIC{CPUs: "1;2"}}, {NIC: experiment.NIC{Moderation: "fast"}},
	} {
		for _, system := range []string{Linux, FreeBSD} {
			if _, err := Tune(system, []string{"ix0"}, tuning); fault.Of(err) != fault.Input {
				t.Errorf("%+v on %s: %v", tuning, system, err)
			}
		}
	}
}

func TestHostWide(t *testing.T) {
	for name := range strings.FieldsSeq(`net.ipv4.ip_forward net.ipv4.conf.eth0/100.rp_filter net/ipv4/conf/eth0.100/rp_filter
		net.ipv6.conf.all.forwarding net.netfilter.nf_conntrack_udp_timeout net.core.somaxconn net.ipv4.neigh.eth0.gc_stale_time`) {
		if HostWide(name) {
			t.Errorf("%s is private", name)
		}
	}
	for name := range strings.FieldsSeq(`vm.swappiness net.core.netdev_budget net.nf_conntrack_max net.netfilter.nf_conntrack_max
		net/netfilter/nf_hooks_lwtunnel net.ipv4.tcp_mem net.ipv4.neigh.default.gc_thresh3 net.ipv4.route.gc_thresh
		net/ipv4/../../vm/swappiness net.ipv4.//.//.vm.swappiness net.ipv4..tcp_mem net/ipv4/./tcp_mem net/ipv4/tcp_mem/
		/net/ipv4/ip_forward net.ipv4.tcp_me* net`) {
		if !HostWide(name) {
			t.Errorf("%s must count as host-wide", name)
		}
	}
}

func FuzzSysctlPath(f *testing.F) {
	fuzz.Add(f, "net.ipv4.conf.eth0/1.rp_filter")
	fuzz.Add(f, "net/../vm")
	f.Fuzz(func(t *testing.T, name string) {
		place, ok := SysctlPath(name)
		if ok && strings.Contains("/"+place, "/.") || !HostWide(name) && !strings.HasPrefix(place, "net/") {
			t.Errorf("%q leads to %q", name, place)
		}
	})
}
