package device

import (
	"os"
	"strings"
	"testing"

	"twice/internal/experiment"
)

// The names are those that each driver's source gives, after the port or its device.
func TestInterruptsAreToldByTheirNames(t *testing.T) {
	for driver, c := range map[string]struct{ names, want string }{
		"ixgbe":     {"p-TxRx-0 p-TxRx-1 p", "1 2;"},
		"igb":       {"p p-rx-0 p-tx-0", "2;3"},
		"i40e":      {"i40e-0000:03:00.0:misc i40e-p-TxRx-0 i40e-0000:03:00.0:fdir-TxRx-0", "2;"},
		"ice":       {"ice-0000:03:00.0:misc ice-0000:03:00.0:ctrl-TxRx-0 ice-p-TxRx-0", "3;"},
		"iavf":      {"iavf-0000:03:02.0:mbx iavf-p-TxRx-0", "2;"},
		"e1000e":    {"p-rx-0 p-tx-0 p", "1;2"},
		"mlx5":      {"mlx5_async0@pci:0000:03:00.0 mlx5_comp0@pci:0000:03:00.0 mlx5_comp1@pci:0000:03:00.0", "2 3;"},
		"bnxt":      {"p-TxRx-0 p-TxRx-1", "1 2;"},
		"sfc":       {"p-0 p-1 p-xdp-0", "1 2;"},
		"ena":       {"ena-mgmnt@pci:0000:00:05.0 p-Tx-Rx-0", "2;"},
		"virtio":    {"virtio2-config virtio2-input.0 virtio2-output.0", "2;3"},
		"r8169":     {"p", "1;"},
		"two ports": {"q-TxRx-0 p-TxRx-0", "2;"},
	} {
		script := assign("port", "p") + "all=$(for name in " + c.names + `; do echo "$((n += 1)) $name"; done)` + "\n" +
			sortInterrupts + `echo $irqs";"$sends`
		if got := strings.TrimSpace(string(newSandbox(t).run(script, nil))); got != c.want {
			t.Errorf("%s: the interrupts that receive and that send are %q, want %q", driver, got, c.want)
		}
	}
}

func TestWhereInterruptsArePinned(t *testing.T) {
	for want, p := range map[string]Pinning{
		"":      {CPUs: []int{4, 5}},
		"4,5":   {CPUs: []int{4, 5}, Tester: true},
		"4":     {CPUs: []int{4, 5}, Cores: 1},
		"0-2":   {Cores: 3},
		"local": {CPUs: []int{4, 5}, Tester: true, Asked: "local"},
	} {
		equal(t, p.list(), want)
	}
}

// The stand-in for ethtool does what each driver's set_pauseparam does on a negotiated link.
func TestPauseIsSetAsEachDriverAllows(t *testing.T) {
	const ethtool = `#!/bin/sh
case "$*" in
-a*) state=$(cat "$STATE/pause"); printf 'Autonegotiate:\ton\nRX:\t\t%s\nTX:\t\t%s\n' $state $state ;;
*'autoneg off'*) WITHOUT ;;
*) WITH ;;
esac`
	const sets, ignores = `echo off >"$STATE/pause"`, ":"
	const refuses = `echo 'netlink error: Operation not supported' >&2; exit 1`
	for driver, c := range map[string]struct{ without, with, note string }{
		"ice":      {refuses, sets, ""},
		"igb":      {sets, ignores, ""},
		"stubborn": {refuses, ignores, "set it at the other end too"},
	} {
		box := newSandbox(t)
		program := strings.NewReplacer("WITHOUT", c.without, "WITH", c.with).Replace(ethtool)
		check(t, os.WriteFile(box.path("bin/ethtool"), []byte(program), 0o755))
		check(t, os.WriteFile(box.path("pause"), []byte("on\n"), 0o644))
		changes, err := Tune(Linux, []string{"p"}, experiment.Tuning{NIC: experiment.NIC{Pause: new(false)}})
		check(t, err)
		notes, _ := box.apply(Linux, changes)
		if isOff := box.read("pause") == "off\n"; isOff != (c.note == "") || isOff != (notes == "") || !strings.Contains(notes, c.note) {
			t.Errorf("%s: pause is %s, with the notes %q", driver, box.read("pause"), notes)
		}
	}
}

func TestBootSettingsMustBeInForce(t *testing.T) {
	const cmdline = "BOOT_IMAGE=/vmlinuz ro mitigations=auto nosmt rcu-nocbs=2 mitigations=off -- single\n"
	const kenv = "hw.cxgbe.nrxq=\"4\"\nvm.pmap.pti=\"0\"\n"
	for _, c := range []struct{ system, name, value, fault string }{
		{Linux, "mitigations", "off", ""},
		{Linux, "nosmt", "true", ""},
		{Linux, "rcu_nocbs", "2", ""},
		{Linux, "quiet", "false", ""},
		{Linux, "mitigations", "auto", "systemd-boot"},
		{Linux, "isolcpus", "2", "systemd-boot"},
		{Linux, "single", "true", "systemd-boot"},
		{Linux, "nosmt", "false", "take that one out"},
		{FreeBSD, "vm.pmap.pti", "false", ""},
		{FreeBSD, "hw.cxgbe.nrxq", "8", `kenv has "4"`},
	} {
		booted := map[string]string{Linux: cmdline, FreeBSD: kenv}[c.system]
		err := CheckBooted(c.system, map[string]string{c.name: c.value}, []byte(booted))
		if (err == nil) != (c.fault == "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("%s = %s: %v", c.name, c.value, err)
		}
	}
}
