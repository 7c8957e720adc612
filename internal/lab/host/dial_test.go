package host

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/cpu"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab/host/agent"
	"twice/internal/testenv"
	"twice/internal/testenv/fuzz"
)

// foreign is this machine with a uname that names another system.
func foreign(t *testing.T, system string, env ...string) (spec *experiment.Host, bin string) {
	bin = t.TempDir()
	script(t, bin+"/uname", "[ $1 = -s ] && echo "+system+" || echo riscv64")
	return &experiment.Host{Exec: append([]string{"env", "PATH=" + bin + ":/usr/bin:/bin"}, env...)}, bin
}

func script(t *testing.T, path, text string) {
	syscall.ForkLock.RLock() // a fork would keep the file open, and unfit to run
	defer syscall.ForkLock.RUnlock()
	check(t, os.WriteFile(path, []byte("#!/bin/sh\n"+text+"\n"), 0o755))
}

func self(t *testing.T) string { return "exec " + shell.Quote(must(os.Executable())(t)) + ` "$@"` }

func TestForeignHostGetsTheAgentFromDistOrItsPathOrNone(t *testing.T) {
	t.Chdir(t.TempDir())
	spec, _ := foreign(t, "NetBSD")
	h := dial(t, spec)
	if notes := strings.Join(h.Notes(), "\n"); h.Info().System != "netbsd" || !strings.Contains(notes, "no dist/twice-netbsd-riscv64") {
		t.Errorf("%+v, with notes %q", h.Info(), notes)
	}

	spec, bin := foreign(t, "NetBSD")
	script(t, bin+"/twice", self(t))
	if _, ok := dial(t, spec).(*Agent); !ok {
		t.Error("the twice in its PATH was not used")
	}

	check(t, os.Mkdir("dist", 0o777))
	script(t, "dist/twice-freebsd-riscv64", self(t))
	spec, _ = foreign(t, "FreeBSD")
	if _, ok := dial(t, spec).(*Agent); !ok {
		t.Error("the build in dist was not used")
	}

	script(t, "dist/twice-openbsd-riscv64", "echo bad system call >&2; exit 1")
	spec, _ = foreign(t, "OpenBSD")
	if notes := dial(t, spec).Notes(); len(notes) == 0 || !strings.Contains(notes[0], "bad system call") {
		t.Errorf("an agent that can't run gave the notes %q", notes)
	}
}

// router has a few tools of BusyBox, and programs that start with header.
func router(t *testing.T, machine, header string) *experiment.Host {
	spec := onlyBusybox(t)
	spec.NoAgent = false
	bin := strings.TrimPrefix(spec.Exec[1], "PATH=")
	check(t, os.Remove(bin+"/uname"))
	check(t, os.WriteFile(bin+"/header", []byte(header), 0o644))
	script(t, bin+"/uname", "[ $1 = -s ] && echo Linux || echo "+machine)
	script(t, bin+"/dd", "exec "+shell.Quote(testenv.Tool(t, "busybox"))+` dd "$@" <`+shell.Quote(bin+"/header"))
	script(t, bin+"/od", "exit 127")
	// Debian's BusyBox would prefer its own tools to these.
	check(t, os.Remove(bin+"/sh"))
	check(t, os.Symlink("/bin/sh", bin+"/sh"))
	return spec
}

func TestSmallRouterGetsTheBuildThatItCanRun(t *testing.T) {
	t.Chdir(t.TempDir())
	const little, big = "\x7fELF\x01\x01\x01", "\x7fELF\x01\x02\x01"
	for _, c := range []struct{ machine, header, note string }{
		{"mips", "", "could not read its byte order"},
		{"armv7b", big, "no dist/twice-linux-armbe "},
	} {
		if notes := dial(t, router(t, c.machine, c.header)).Notes(); len(notes) == 0 || !strings.Contains(notes[0], c.note) {
			t.Errorf("%s with %q gave the notes %q", c.machine, c.header, notes)
		}
	}

	check(t, os.Mkdir("dist", 0o777))
	for _, build := range []string{"arm", "mips", "mipsle"} {
		script(t, "dist/twice-linux-"+build, "export BUILD="+build+"\n"+self(t))
	}
	for _, c := range []struct{ machine, header, build string }{
		{"mips", big, "mips"},
		{"mips", little, "mipsle"},
		{"mips64", big, "mips"},
		{"mips64", little, "mipsle"},
		{"armv5tel", little, "arm"},
		{"armv7l", little, "arm"},
		{"armv8l", little, "arm"},
	} {
		h := dial(t, router(t, c.machine, c.header))
		if got := must(Output(t.Context(), h, "printf %s $BUILD"))(t); string(got) != c.build {
			t.Errorf("%s with %q got the build %q, and the notes %q", c.machine, c.header, got, h.Notes())
		}
	}
}

func TestBusyboxFindsTheByteOrder(t *testing.T) {
	want := "mipsel\n"
	if cpu.IsBigEndian {
		want = "mipseb\n"
	}
	cmd := exec.Command(testenv.Tool(t, "busybox"), "sh", "-c", functions+"\nuname() { echo mips; }; twice_machine")
	if got := must(cmd.Output())(t); string(got) != want {
		t.Errorf("got %q", got)
	}
}

func TestOtherVersionIsRefused(t *testing.T) {
	spec, bin := foreign(t, "NetBSD", "PRETEND_VERSION=0.0.1", "TWICE_STATE="+t.TempDir())
	script(t, bin+"/twice", self(t))
	if _, err := (Dialer{Spec: spec}).Dial(t.Context()); err == nil || !strings.Contains(err.Error(), `/twice: versions differ: the agent is twice "0.0.1"`) {
		t.Errorf("got %v", err)
	}
}

func TestTalkativeLoginDoesNoHarm(t *testing.T) {
	for _, noAgent := range []bool{false, true} {
		h := dial(t, &experiment.Host{NoAgent: noAgent, Exec: []string{"env", "sh", "-c", `printf 'Welcome\n> '; echo hi >&2; exec "$0"`}})
		if out := must(Output(t.Context(), h, "echo answer"))(t); string(out) != "answer\n" {
			t.Errorf("got %q", out)
		}
	}
}

func TestSudoComesAfterThePrefix(t *testing.T) {
	spec, bin := foreign(t, "NetBSD")
	spec.Sudo = true
	script(t, bin+"/sudo", `[ "$*" = "-n sh" ] && ROLE=raised exec sh`)
	if out := must(Output(t.Context(), dial(t, spec), "echo $ROLE"))(t); string(out) != "raised\n" {
		t.Errorf("got %q", out)
	}
	script(t, bin+"/sudo", "echo sudo: a password is required >&2; exit 1")
	if _, err := (Dialer{Spec: spec}).Dial(t.Context()); err == nil || errors.Is(err, ErrUnreachable) || !strings.Contains(err.Error(), "without a password") {
		t.Errorf("got %v", err)
	}
}

func TestFolderThatOthersCanWriteIsRefused(t *testing.T) {
	state := t.TempDir()
	check(t, os.Chmod(state, 0o777))
	for _, noAgent := range []bool{false, true} {
		_, err := Dialer{Spec: &experiment.Host{Name: "dut", NoAgent: noAgent, Exec: []string{"env", "TWICE_STATE=" + state, "HOME=" + t.TempDir()}}}.Dial(t.Context())
		if err == nil || !strings.Contains(err.Error(), "only this user can write") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAgentThatDoesNotStartSaysWhy(t *testing.T) {
	_, err := Start(t.Context(), "sink", exec.Command("sh", "-c", "echo out of memory >&2; exit 7"))
	if err == nil || !strings.HasPrefix(err.Error(), "host sink: ") || !strings.HasSuffix(err.Error(), "(exit status 7): out of memory") {
		t.Errorf("got %v", err)
	}
}

func TestAttachAndLoseAConnection(t *testing.T) {
	ours, theirs := net.Pipe()
	served := make(chan error)
	go func() { served <- agent.Serve(t.Context(), theirs, theirs, agent.Options{Disposable: true}) }()
	a := must(Attach(t.Context(), "guest", ours))(t)
	defer a.Close()
	if out := must(Output(t.Context(), a, "echo in"))(t); string(out) != "in\n" || a.ClockError() != 0 {
		t.Errorf("got %q, with a clock error of %v", out, a.ClockError())
	}
	theirs.Close()
	if _, err := Output(t.Context(), a, ":"); !errors.Is(err, ErrLost) || strings.Count(err.Error(), "host guest") != 1 {
		t.Errorf("got %v", err)
	}
	check(t, <-served)
}

func TestBadLeaseIsBadInput(t *testing.T) {
	for _, text := range []string{"30", "-1s", "1ms", "soon"} {
		t.Setenv("TWICE_LEASE", text)
		if _, err := Lease(); fault.Of(err) != fault.Input {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

// The fast search for a mark must agree with the obvious one, however the bytes arrive.
func FuzzCopyUntil(f *testing.F) {
	const mark = "\x01MARK"
	for _, seed := range []string{"", "out\x01MARK 0 alive\nmore", "\x01\x01MA\x01MARK\n", "no mark\x01MAR", strings.Repeat("\x01M", 99)} {
		fuzz.Add(f, seed, true)
	}
	f.Fuzz(func(t *testing.T, text string, slowly bool) {
		var r io.Reader = strings.NewReader(text)
		if slowly {
			r = iotest.OneByteReader(r)
		}
		var out bytes.Buffer
		rest, err := copyUntil(&out, bufio.NewReaderSize(r, 32), mark)
		before, after, found := strings.Cut(text, mark)
		line, _, _ := strings.Cut(after, "\n")
		if out.String() != before || err == nil && (!found || rest != strings.TrimSpace(line)) {
			t.Errorf("copied %q, then %q, %v", &out, rest, err)
		}
	})
}

func FuzzGreeting(f *testing.F) {
	fuzz.Add(f, "motd\n> "+agent.GreetingPrefix+`{"Version":"1"}`+"\n")
	fuzz.Add(f, "yes FreeBSD amd64 0123")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := readGreeting(bufio.NewReader(strings.NewReader(text))); err == nil && !strings.Contains(text, agent.GreetingPrefix) {
			t.Error("found a greeting where there is none")
		}
		if facts := parseFacts(text); strings.ContainsAny(facts.system+facts.arch, "/ \n") {
			t.Errorf("%+v is unfit for a file's name", facts)
		}
	})
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		check(b, must(Start(b.Context(), "dut", exec.Command(os.Args[0], "agent", "--disposable")))(b).Close())
	}
}
