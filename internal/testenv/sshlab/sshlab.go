// Package sshlab builds remote labs for tests: OpenSSH servers in namespaces,
// on a management bridge that only a controller's namespace can reach.
//
// Each host has its own network, processes, boot id, /run and /var/tmp, and
// shares the rest of the file system, so that a test can read what steps write.
// Its reboot command ends every process, forgets addresses and rules, and
// starts sshd again under a new boot id. The lab dies with the test's process.
package sshlab

import (
	"bufio"
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"twice/internal/base/shell"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

//go:embed host.sh
var hostScript string

// Controller names the namespace in which the bridge is and twice runs.
const Controller = "controller"

// Lab is a set of hosts. Each answers to its name through the file SSHConfig.
// The desk is the controller's: its jobs run in that network, as the process
// that was started, so that signals reach them.
type Lab struct {
	*desk.Desk
	SSHConfig string

	hosts []string
	pids  map[string]int // of a process in each network namespace
}

// Options says which hosts a lab has.
type Options struct {
	Hosts []string
	// ShiftClocks gives each host another monotonic clock. BPF programs don't
	// see the shift, so it is only for tests without traffic.
	ShiftClocks bool
}

// New starts hosts that have only their management port, mgmt.
func New(t testing.TB, o Options) *Lab {
	t.Helper()
	testenv.Root(t)
	for _, tool := range []string{"ssh", "sshd", "ssh-keygen", "ip", "nft", "nsenter", "unshare"} {
		testenv.Tool(t, tool)
	}
	l := &Lab{Desk: desk.New(t), hosts: o.Hosts, pids: map[string]int{}}
	l.Patience = time.Minute
	l.SSHConfig = filepath.Join(l.Dir, "ssh_config")
	l.configure()

	l.start(Controller, "--net", "sh", "-c", "echo ready; read -r _")
	l.Via = l.Prefix(Controller)
	l.Write("controller-ssh", "#!/bin/sh\nexec "+shell.Join(append(l.Prefix(Controller), realSSH)...)+` "$@"`)
	network := []string{"link set lo up", "link add mgmt address 02:00:00:00:00:fe type bridge", "address add 192.0.2.254/24 dev mgmt", "link set mgmt up"}
	for i, name := range o.Hosts {
		shift := 0
		if o.ShiftClocks {
			shift = int(l.Shift(name).Seconds())
		}
		l.start(name, "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "sh", l.Dir+"/host.sh", l.Dir, name, strconv.Itoa(shift))
		network = append(network,
			fmt.Sprintf("link add m%d type veth peer name mgmt netns %d", i, l.pids[name]),
			fmt.Sprintf("link set m%d master mgmt up", i))
	}
	l.On(Controller, "ip "+strings.Join(network, "\nip "))
	for _, name := range o.Hosts {
		l.On(name, fmt.Sprintf("ip address add %s/24 dev mgmt; ip link set mgmt up", l.Address(name)))
	}
	for _, name := range o.Hosts {
		l.Eventually("sshd listens on "+name, func() bool {
			sockets, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/tcp", l.pids[name]))
			return bytes.Contains(sockets, []byte(":0016 "))
		})
	}
	return l
}

// Router starts source, dut and sink, and any more, wired s0 to d0 and d1 to k0.
// It writes their lab file as lab.toml in Dir, with extra lines for the dut.
func Router(t testing.TB, dutLines string, more ...string) *Lab {
	t.Helper()
	l := New(t, Options{Hosts: append([]string{"source", "dut", "sink"}, more...)})
	l.Wire("source", "s0", "dut", "d0")
	l.Wire("dut", "d1", "sink", "k0")
	l.Write("lab.toml", l.Table("source", "source")+"port = \"s0\"\n\n"+l.Table("sink", "sink")+"port = \"k0\"\n\n"+
		l.Table("dut", "dut")+"in = \"d0\"\nout = \"d1\"\n"+dutLines+"\n")
	return l
}

// Table returns the start of a lab file's table for a role on a host.
func (l *Lab) Table(role, host string) string {
	return fmt.Sprintf("[hosts.%s]\nssh = %q\nssh_config = %q\n", role, host, l.SSHConfig)
}

func (l *Lab) configure() {
	for _, key := range []string{"host_key", "user_key"} {
		l.must(exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(l.Dir, key)))
	}
	l.Write("known_hosts", "192.0.2.* "+l.ReadOne("host_key.pub"))
	l.Write("host.sh", hostScript)
	// The first in every host's PATH. It signals the first process of the host alone.
	l.Write("host-bin/reboot", "#!/bin/sh\n[ -e /run/boot_id ] && kill -USR1 1\n")
	l.Write("sshd_config", fmt.Sprintf(`HostKey "%s/host_key"
AuthorizedKeysFile "%[1]s/user_key.pub"
SetEnv HOME=/var/tmp/home "PATH=%[1]s/host-bin:%s"
AddressFamily inet
PermitRootLogin prohibit-password
PasswordAuthentication no
PermitUserRC no
StrictModes no
UsePAM no
PidFile none
LogLevel ERROR
MaxStartups 100
`, l.Dir, shell.SystemPath))

	var config strings.Builder
	for _, name := range l.hosts {
		fmt.Fprintf(&config, "Host %s\n\tHostName %s\n", name, l.Address(name))
	}
	fmt.Fprintf(&config, `Host *
	User root
	IdentityFile "%s/user_key"
	IdentitiesOnly yes
	IdentityAgent none
	UserKnownHostsFile "%[1]s/known_hosts"
	GlobalKnownHostsFile /dev/null
	KexAlgorithms curve25519-sha256
	Ciphers aes128-gcm@openssh.com
`, l.Dir)
	l.Write("ssh_config", config.String())
}

// start runs unshare, and waits for the first line from inside the namespaces.
func (l *Lab) start(name string, args ...string) {
	cmd := exec.Command("unshare", args...)
	cmd.Env = shell.Environ(map[string]string{"SSHD": testenv.Tool(l, "sshd")})
	said := new(shell.Tail)
	cmd.Stderr, cmd.WaitDelay = said, time.Second
	life, err := cmd.StdinPipe()
	l.Check(err)
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	l.Check(err)
	l.Cleanup(func() {
		life.Close()
		if cmd.Wait(); l.Failed() && said.String() != "" {
			l.Logf("%s said:\n%s", name, said)
		}
	})
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		cmd.Wait()
		testenv.Missing(l, "namespaces for a lab: "+said.String())
	}
	l.pids[name] = cmd.Process.Pid
}

// Address returns a host's address on the management bridge.
func (l *Lab) Address(host string) string { return fmt.Sprint("192.0.2.", l.index(host)+1) }

// Shift returns how far ShiftClocks puts a host's clock ahead.
func (l *Lab) Shift(host string) time.Duration {
	return time.Duration(l.index(host)+1) * 1000 * time.Second
}

func (l *Lab) index(host string) int {
	i := slices.Index(l.hosts, host)
	if i < 0 {
		l.Fatalf("the lab has no host %q", host)
	}
	return i
}

// Prefix returns a command prefix that enters a host's network namespace.
func (l *Lab) Prefix(host string) []string {
	if host != Controller {
		l.index(host)
	}
	return []string{"nsenter", "--net", "--target", strconv.Itoa(l.pids[host])}
}

// Join lets this process reach the hosts of its labs. It puts first in the PATH
// an ssh that runs in the controller's namespace of the lab whose SSHConfig it
// is given, and refuses all else. Call it from TestMain.
func Join() (leave func(), err error) {
	dir, err := os.MkdirTemp("", "sshlab-")
	if err != nil {
		return nil, err
	}
	const ssh = `#!/bin/sh
for word; do
	[ "$last" = -F ] && exec "${word%/*}/controller-ssh" "$@"
	last=$word
done
exit 255
`
	err = os.WriteFile(filepath.Join(dir, "ssh"), []byte(ssh), 0o755)
	os.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() { os.RemoveAll(dir) }, err
}

// realSSH is found before Join hides it.
var realSSH, _ = shell.Look("ssh")

// On runs a script with a host's network and /var/tmp, without ssh, and
// returns its output. The test fails if any command in it does.
func (l *Lab) On(host, script string) string {
	l.Helper()
	argv := l.Prefix(host)
	if host != Controller {
		argv = append(argv, "--mount")
	}
	cmd := exec.Command(argv[0], append(argv[1:], "sh", "-ec", script)...)
	cmd.Env = shell.Environ()
	return l.must(cmd)
}

func (l *Lab) must(cmd *exec.Cmd) string {
	l.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		l.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// Wire joins two ports by a veth pair, and brings them up.
func (l *Lab) Wire(hostA, portA, hostB, portB string) {
	l.Helper()
	l.On(Controller, fmt.Sprintf("ip link add %s netns %d type veth peer name %s netns %d", portA, l.pids[hostA], portB, l.pids[hostB]))
	l.On(hostA, "ip link set "+portA+" up")
	l.On(hostB, "ip link set "+portB+" up")
}

// Cut pulls a host's management cable. No connection is told.
func (l *Lab) Cut(host string) {
	l.On(Controller, fmt.Sprintf("ip link set m%d down", l.index(host)))
}

// Mend undoes Cut.
func (l *Lab) Mend(host string) {
	l.On(Controller, fmt.Sprintf("ip link set m%d up", l.index(host)))
}

// OffFile returns the file that, while it exists, keeps a host that reboots from coming back.
func (l *Lab) OffFile(host string) string { return filepath.Join(l.Dir, host+".off") }

// Process is a process of a host, by its id outside the lab.
type Process struct {
	PID     int
	Command string
}

// Processes returns what runs in a host's or the controller's network, apart
// from the lab itself and sshd.
func (l *Lab) Processes(host string) (found []Process) {
	network, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", l.pids[host]))
	l.Check(err)
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if theirs, _ := os.Readlink(dir + "/ns/net"); theirs != network {
			continue
		}
		pid, _ := strconv.Atoi(filepath.Base(dir))
		raw, _ := os.ReadFile(dir + "/cmdline")
		command := strings.TrimSpace(strings.ReplaceAll(string(raw), "\x00", " "))
		if pid != l.pids[host] && command != "" && !strings.HasPrefix(command, "sshd") && !strings.Contains(command, l.Dir+"/host.sh") {
			found = append(found, Process{pid, command})
		}
	}
	return found
}
