//go:build linux

package guest

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"twice/internal/lab/guest/initramfs"
	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/local"
	"twice/internal/testenv"
)

// A system whose root is in memory, and whose /var/tmp is on its disk.
const diskInit = `#!/bin/sh
export PATH=/usr/local/bin:/bin
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
modprobe -qa virtio_pci virtio_blk virtio_net
echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6; echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6
mount -t ext4 /dev/vda /var/tmp; chmod 700 /; chmod 600 /etc/host_key; mkdir /run/sshd
ip link set lo up; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0
%s -e -f /etc/sshd_config
trap 'sync; reboot -f' TERM # BusyBox's reboot signals init
while :; do sleep 1000 & wait; done
`

// makeDisk builds that system, and returns the arguments that stand in for a boot loader.
func (d rig) makeDisk() []string {
	sshd := testenv.Tool(d, "sshd")
	for _, command := range [][]string{
		{"ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "host_key"},
		{"ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "the key"},
		{"mke2fs", "-qt", "ext4", "my,disk.img", "200M"},
	} {
		d.Launch(d.Command(testenv.Tool(d, command[0]), command[1:]...)).Exits(0)
	}
	kernel, err := initramfs.Cache(unpacked).Open(d.Context(), d.Path("6.12.deb"))
	d.Check(err)
	initrd, err := os.Create(d.Path("initrd"))
	d.Check(err)
	defer initrd.Close()
	d.Check(kernel.Write(d.Context(), initrd, initramfs.Contents{
		Words: []string{sshd, "/usr/lib/openssh/sshd-session", "/usr/lib/openssh/sshd-auth", "ip", "virtio_blk"},
		Files: map[string][]byte{
			"/init":         fmt.Appendf(nil, diskInit, sshd),
			"/etc/passwd":   []byte("root:*:0:0::/root:/bin/sh\nsshd:*:100:65534::/run/sshd:/bin/false\n"),
			"/etc/host_key": []byte(d.ReadOne("host_key")),
			"/etc/keys":     []byte(d.ReadOne("the key.pub")),
			"/etc/sshd_config": []byte("HostKey /etc/host_key\nAuthorizedKeysFile /etc/keys\nStrictModes no\n" +
				"KexAlgorithms curve25519-sha256\n"), // quick to emulate
		},
	}))
	return []string{"-accel", "tcg", "-kernel", kernel.Image, "-initrd", initrd.Name(), "-append", "console=ttyS0 quiet no_timer_check"}
}

func TestADiskIsRebootedOverSSHAndNeverWrittenTo(t *testing.T) {
	d := newRig(t)
	d.Write("lab.toml", fmt.Sprintf("[hosts.dut.vm]\nmemory = '512M'\nkey = 'the key'\nargs = ['%s']\n",
		strings.Join(d.makeDisk(), "', '")))
	before := sha256.Sum256([]byte(d.ReadOne("my,disk.img")))
	d.forwards(1, `
dut.image = "my,disk.img"
dut.out = "wan"
traffic.dst = "198.51.100.7"
[steps.dut]
prepare = ["cat /proc/sys/kernel/random/boot_id >/var/tmp/first"]
collect = ["{ cat /var/tmp/first /proc/sys/kernel/random/boot_id; echo $TWICE_IN $TWICE_OUT; } >$TWICE_FILES/facts"]
`)
	facts := strings.Fields(d.ReadOne("out/trials/*/*/files/dut/facts"))
	if len(facts) != 4 || facts[0] == facts[1] || facts[2] != "eth1" || facts[3] != "wan" {
		t.Errorf("want two boot ids the system's own name of one port, and the case's of the other: %q", facts)
	}
	if sha256.Sum256([]byte(d.ReadOne("my,disk.img"))) != before {
		t.Error("the image has changed")
	}
}

// A guest that outlasts the run stands in for a real host, whose host-wide
// settings a test may change.
func TestHostWideSettingsAreRestored(t *testing.T) {
	d := newRig(t)
	cores, err := local.Cores()
	d.Check(err)
	disk := d.Path("my,disk.img")
	config := qemu.Config{CPUs: 1, Memory: 512 << 20, Args: d.makeDisk(), Disk: disk, DiskFormat: "raw"}
	machine, err := qemu.Start(t.Context(), testenv.Tool(t, qemu.Program), config, new(qemu.Files), qemu.CPUs{Guest: cores[len(cores)-1:], IO: cores}, io.Discard)
	d.Check(err)
	defer machine.Close()
	d.Write("ssh_config", fmt.Sprintf("ProxyCommand %s agent --relay %d\nIdentityFile \"%s\"\nIdentitiesOnly yes\n"+
		"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n",
		d.Binary(), machine.Pid, d.Path("the key")))
	d.Write("lab.toml", "[hosts.dut]\nssh = 'root@guest'\nssh_config = 'ssh_config'\n")
	settings := func() string {
		out, _ := exec.Command("ssh", "-F", d.Path("ssh_config"), "root@guest",
			"cat /proc/sys/net/core/netdev_max_backlog /proc/sys/vm/swappiness").Output()
		return string(out)
	}
	var before string
	d.Eventually("sshd answers", func() bool { before = settings(); return before != "" })

	const experiment = `
dut.sysctl = { "net.core.netdev_max_backlog" = 4321, "vm.swappiness" = 7 }
[measure]
kind = "command"
command = { host = "dut", run = "cat /proc/sys/net/core/netdev_max_backlog", pattern = '(\d+)', unit = "frames", better = "higher" }
`
	d.ends(d.run(experiment), 0)
	for _, trial := range d.trials() {
		if trial.Metrics[0].Value != 4321 {
			t.Errorf("the trial saw %v", trial.Metrics)
		}
	}
	if after := settings(); after != before {
		t.Fatalf("the settings were %q, and are %q", before, after)
	}

	j := d.run(experiment + "[steps.dut]\nstartup = ['sleep 200']\n")
	d.Eventually("the settings change", func() bool { return settings() == "4321\n7\n" })
	j.Signal(os.Kill)
	j.Exits(-1)
	d.Eventually("the agent restores them by itself", func() bool { return settings() == before })
}
