//go:build linux

// Package freebsd tests Twice with a real FreeBSD in an emulated guest: as the
// device, as the tester, and as a lab of its own.
package freebsd

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"twice/internal/lab/guest/initramfs"
	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/local"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

// disk returns the user's, and root's key. No package has one, so even CI goes without.
func disk(t testing.TB) (image, key string) {
	image, key = os.Getenv("TWICE_TEST_FREEBSD"), os.Getenv("TWICE_TEST_FREEBSD_KEY")
	if image == "" || key == "" {
		t.Skip("needs a FreeBSD disk in TWICE_TEST_FREEBSD, and root's key in TWICE_TEST_FREEBSD_KEY")
	}
	testenv.Root(t)
	if out, err := build(); err != nil {
		t.Fatalf("building the agent: %v\n%s", err, out)
	}
	return image, key
}

// agent is where the binary under test looks for its build for FreeBSD.
var agent = filepath.Join(testenv.Module(), "bin", "test", "twice-freebsd-amd64")

var build = sync.OnceValues(func() ([]byte, error) {
	cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", agent, "./cmd/twice")
	cmd.Dir, cmd.Env = testenv.Module(), append(os.Environ(), "CGO_ENABLED=0", "GOOS=freebsd", "GOARCH=amd64")
	return cmd.CombinedOutput()
})

func newDesk(t testing.TB) *desk.Desk {
	d := desk.New(t)
	d.Patience = 10 * time.Minute
	return d
}

// machine is a guest that outlasts the runs, as a real host would. Its lab.toml has it as the device,
// between two namespaces. Its ports vtnet3 and vtnet4 are joined to each other.
type machine struct{ *desk.Desk }

func boot(t testing.TB, cpus int) machine {
	image, key := disk(t)
	m := machine{newDesk(t)}
	format, err := initramfs.Identify(image)
	m.Check(err)
	cores, err := local.Cores()
	m.Check(err)
	config := qemu.Config{CPUs: cpus, Memory: 2 << 30, Disk: image, DiskFormat: string(format)}
	for i, cable := range []string{"tap,ifname=src0,script=no,downscript=no", "tap,ifname=sink0,script=no,downscript=no", "hubport,hubid=0", "hubport,hubid=0"} {
		config.Args = append(config.Args, "-netdev", fmt.Sprint(cable, ",id=cable", i), "-device", fmt.Sprint(qemu.Virtio, ",romfile=,netdev=cable", i))
	}
	guest, err := qemu.Start(t.Context(), testenv.Tool(t, qemu.Program), config, new(qemu.Files), qemu.CPUs{Guest: cores[max(0, len(cores)-cpus):], IO: cores}, io.Discard)
	m.Check(err)
	t.Cleanup(func() { guest.Close() })

	lab := "[hosts.dut]\nssh = 'root@guest'\nssh_config = 'ssh_config'\nin = 'vtnet1'\nout = 'vtnet2'\n"
	for role, port := range map[string]string{"source": "src0", "sink": "sink0"} {
		holder := m.Command("sleep", "infinity")
		holder.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
		pid := fmt.Sprint(m.Launch(holder).Cmd.Process.Pid)
		m.Launch(m.Command("nsenter", "-n", "-t", pid, "sysctl", "net.ipv6.conf.default.addr_gen_mode=1")).Exits(0)
		m.Launch(m.Command("nsenter", "-n", "-t", fmt.Sprint(guest.Pid), "ip", "link", "set", port, "netns", pid)).Exits(0)
		lab += fmt.Sprintf("[hosts.%s]\nexec = ['nsenter', '-n', '-t', '%s']\nport = '%s'\n", role, pid, port)
	}
	m.Write("lab.toml", lab)
	m.Write("ssh_config", fmt.Sprintf("ProxyCommand %s agent --relay %d\nIdentityFile \"%s\"\nIdentitiesOnly yes\n"+
		"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n", m.Binary(), guest.Pid, key))
	m.Eventually("sshd answers", func() bool {
		time.Sleep(time.Second) // as each try takes the guest's core
		return m.Command("ssh", "-F", "ssh_config", "root@guest", "true").Run() == nil
	})
	return m
}

// start gives a script to the guest's sh.
func (m machine) start(script string) *desk.Job {
	return m.feed("sh -e", strings.NewReader("export PATH=/root:/usr/local/bin:$PATH\n"+script))
}

func (m machine) feed(command string, input io.Reader) *desk.Job {
	cmd := m.Command("ssh", "-F", "ssh_config", "root@guest", command)
	cmd.Stdin = input
	return m.Launch(cmd)
}

// sh returns what a script prints, which must succeed.
func (m machine) sh(script string) string {
	m.Helper()
	return m.start(script).Exits(0).Stdout()
}

func (m machine) put(name, text string) { m.feed("cat >"+name, strings.NewReader(text)).Exits(0) }

// install makes twice a command of the guest's.
func (m machine) install() {
	m.put("twice", m.Read(agent))
	m.sh("chmod +x twice")
}

// run starts one short round of an experiment, or of a study, into the folder out.
func run(d *desk.Desk, command, experiment string, more ...string) *desk.Job {
	if strings.Contains(experiment, "=") {
		experiment = d.Write("e.toml", experiment)
	}
	d.Check(os.RemoveAll(d.Path("out")))
	return d.Start(append([]string{command, experiment, "--lab=lab.toml", "--rounds=1", "--duration=400ms", "--out=out", "--json"}, more...)...)
}

// state lists all that Twice may change. The sysctls that are left out count, and set nothing.
const state = `set +e
kldstat | awk '{ print $NF }' | sort; jls name; netstat -rnW | awk '{ print $1, $2, $3 }' | sed 's/link#[0-9]*//' | sort
for port in $(ifconfig -l | tr ' ' '\n' | sort); do ifconfig $port; done
arp -an | grep permanent; ndp -an | grep -i permanent | awk '{ print $1, $2, $3 }'
sysctl -W net.inet net.inet6 net.link net.pf 2>/dev/null | grep -v 'stats\|_count\|hostcache\|reass\|pcblist\|fastopen'
cat /boot/loader.conf /boot/loader.conf.local 2>&1; kenv | grep '^net\.'
{ pfctl -si | grep -o '^Status: [A-Za-z]*'; pfctl -sr; pfctl -sn; pfctl -sm; pfctl -st; pfctl -sT; pfctl -vsI | grep skip
ipfw -S list; ipfw table all list; ipfw nat show config; ipfstat -io; ipnat -l; } 2>/dev/null
ls /var/run | grep twice; :`

// unchanged returns a check that the machine is as it is now.
func (m machine) unchanged() (differences func() string) {
	before := strings.Split(m.sh(state), "\n")
	return func() string { return cmp.Diff(before, strings.Split(m.sh(state), "\n")) }
}

// forwarded requires that frames crossed in each case, and that nearly all are accounted for.
func forwarded(t testing.TB, s *summary.Summary) {
	t.Helper()
	for _, c := range s.Cases {
		if l := c.Ledger; l != nil {
			t.Logf("%s: %.0f %s, limit %s, %+v, %v", c.Name, *c.Median, c.Unit, c.Limit, *l, c.Doubts)
			if l.Received == 0 || max(l.Unexplained, -l.Unexplained) > l.Offered/200+5 {
				t.Errorf("%s: ledger %+v", c.Name, *l)
			}
		}
	}
}
