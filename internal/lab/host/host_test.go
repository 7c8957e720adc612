package host

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/testenv"
)

func run(t *testing.T, h Host, commands ...Command) []Outcome {
	t.Helper()
	return must(h.Run(t.Context(), Batch{Commands: commands}))(t)
}

func read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

// running reports whether the process whose id is in the file still runs.
func running(t testing.TB, pidFile string) bool {
	t.Helper()
	eventually(t, pidFile+" is written", func() bool { return strings.HasSuffix(read(pidFile), "\n") })
	pid := strings.TrimSpace(read(pidFile))
	if _, err := os.Stat("/proc/self/stat"); err != nil {
		return exec.Command("kill", "-0", pid).Run() == nil
	}
	stat := read("/proc/" + pid + "/stat")
	return stat != "" && !strings.Contains(stat, ") Z")
}

type safeBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (s *safeBuffer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.b.Write(p)
}

func (s *safeBuffer) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.b.String()
}

func TestBatchStopsAtAFailureThatMayNotFail(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, _ string) {
		var log bytes.Buffer
		got := must(h.Run(t.Context(), Batch{Log: &log, Commands: []Command{
			{Script: "echo one; echo two >&2; printf three"},
			{Script: "exit 3", MayFail: true},
			{Script: "echo why >&2; exit 4"},
			{Script: "echo never"},
		}}))(t)
		if len(got) != 3 || got[0].Failure != "" || got[1].Exit != 3 || got[2].Failure != "exit status 4" || got[2].Tail != "why" {
			t.Errorf("outcomes: %+v", got)
		}
		if log.String() != "one\ntwo\nthreewhy\n" {
			t.Errorf("log: %q", &log)
		}
		if _, err := Output(t.Context(), h, "if"); err == nil || !strings.HasPrefix(err.Error(), "host dut: exit status") {
			t.Errorf("a syntax error gave %v", err)
		}
	})
}

func TestStderrCanBeKeptApart(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, _ string) {
		var stdout, stderr bytes.Buffer
		must(h.Run(t.Context(), Batch{Log: &stdout, Stderr: &stderr, Commands: []Command{{Script: "echo 1; echo 2 >&2"}}}))(t)
		if stdout.String() != "1\n" || stderr.String() != "2\n" {
			t.Errorf("stdout %q, stderr %q", &stdout, &stderr)
		}
	})
}

func TestValuesStayText(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, _ string) {
		const value = "it's $(echo a) `b` \"c\" \\n %s\n-é"
		binary := make([]byte, 100_000)
		for i := range binary {
			binary[i] = byte(i * 7)
		}
		check(t, h.Begin(t.Context(), Trial{Env: map[string]string{"A": value, "B": "trial"}}))
		got := run(t, h,
			Command{Script: `printf %s "$A$B"; echo noise >&2`, Env: map[string]string{"B": "own"}, Capture: true},
			Command{Script: "cat", Stdin: binary, Capture: true},
			Command{Script: "cat", Capture: true},
			Command{Script: strings.Repeat(": padding\n", 30_000) + "echo long", Capture: true})
		for i, want := range []string{value + "own", string(binary), "", "long\n"} {
			if string(got[i].Stdout) != want {
				t.Errorf("command %d printed %.60q, want %.60q", i, got[i].Stdout, want)
			}
		}
	})
}

func TestTimeLimits(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, dir string) {
		o := run(t, h, Command{Script: "sleep 60 & echo $! >" + dir + "/pid; wait", Timeout: time.Second})[0]
		if o.Failure != "timed out after 1s" || running(t, dir+"/pid") {
			t.Errorf("a timeout gave %+v, or left its child", o)
		}
		o = run(t, h, Command{
			Script: "trap 'echo summary; exit 1' INT; sleep 60", Timeout: time.Second, Interrupt: true, Capture: true,
		})[0]
		if o.Failure != "" || string(o.Stdout) != "summary\n" {
			t.Errorf("a planned end gave %+v", o)
		}
	})
}

func TestCancellingEndsTheCommand(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, dir string) {
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() {
			_, err := Output(ctx, h, "echo $$ >"+dir+"/pid; exec sleep 60")
			done <- err
		}()
		running(t, dir+"/pid")
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		eventually(t, "the command ends", func() bool { return !running(t, dir+"/pid") })
		must(Output(t.Context(), h, "true"))(t)
	})
}

func TestEndResetsInOrder(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, dir string) {
		note := func(word string) string { return "echo " + word + ` >>"$NOTES"` }
		check(t, h.Begin(t.Context(), Trial{
			Env:   map[string]string{"NOTES": dir + "/notes"},
			Reset: []Command{{Script: note("reset1") + "; exit 1"}, {Script: note("reset2") + "; echo said"}},
		}))
		check(t, h.Journal(t.Context(), Undo{What: "first", Script: note("undo1")}))
		check(t, h.Journal(t.Context(), Undo{What: "the second", Script: note("undo2") + "; echo stuck; exit 9"}))
		var log safeBuffer
		must(h.Run(t.Context(), Batch{Log: &log, Commands: []Command{
			{Script: "trap 'echo bye; " + note("ended") + "; exit' TERM; echo $$ >" + dir + "/step; sleep 60 & wait", Background: true},
			{Script: "(sleep 0.1; echo late; exec sleep 60) & echo $! >" + dir + "/child"},
		}}))(t)
		eventually(t, "later output arrives", func() bool { return strings.Contains(log.String(), "late") })
		if !running(t, dir+"/step") || !running(t, dir+"/child") {
			t.Error("background processes ended early")
		}

		outcomes, err := h.End(t.Context(), &log, dir+"/files")
		if err == nil || err.Error() != "host dut: undoing the second: exit status 9: stuck" {
			t.Errorf("End: %v", err)
		}
		if len(outcomes) != 2 || outcomes[0].Exit != 1 || outcomes[1].Failure != "" {
			t.Errorf("outcomes: %+v", outcomes)
		}
		if got := read(dir + "/notes"); got != "ended\nreset1\nreset2\nundo2\nundo1\n" {
			t.Errorf("order: %q", got)
		}
		if running(t, dir+"/step") || running(t, dir+"/child") {
			t.Error("a process was left")
		}
		if got := log.String(); !strings.Contains(got, "bye") || !strings.Contains(got, "said") {
			t.Errorf("log: %q", got)
		}
		if _, err := os.Stat(dir + "/files"); err == nil {
			t.Error("an empty $TWICE_FILES made a folder")
		}
		if outcomes, err := h.End(t.Context(), nil, ""); outcomes != nil || err != nil {
			t.Errorf("a second End gave %v, %v", outcomes, err)
		}
	})
}

func TestChildInAGroupOfItsOwnIsEndedToo(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux")
	}
	timeout := testenv.Tool(t, "timeout")
	testenv.Tool(t, "pgrep")
	eachKind(t, func(t *testing.T, h Host, dir string) {
		if strings.HasSuffix(t.Name(), "/bash") {
			return // job control makes no sessions
		}
		check(t, h.Begin(t.Context(), Trial{}))
		run(t, h, Command{Script: timeout + " 60 sh -c 'echo $$ >" + dir + "/pid; exec sleep 60' >/dev/null 2>&1 &"})
		running(t, dir+"/pid")
		must(h.End(t.Context(), nil, ""))(t)
		if running(t, dir+"/pid") {
			t.Error("it was left")
		}
	})
}

func TestCloseResetsAnOpenTrial(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, dir string) {
		check(t, h.Journal(t.Context(), Undo{Script: "echo session >>" + dir + "/notes"}))
		check(t, h.Begin(t.Context(), Trial{Reset: []Command{{Script: "echo reset >>" + dir + "/notes"}}}))
		run(t, h, Command{Script: "echo $$ >" + dir + "/pid; exec sleep 60", Background: true})
		running(t, dir+"/pid")
		check(t, h.Close())
		if got := read(dir + "/notes"); got != "reset\nsession\n" || running(t, dir+"/pid") {
			t.Errorf("notes are %q, or a process was left", got)
		}
	})
}

func TestFilesGoAndComeBack(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, dir string) {
		input := filepath.Join(dir, "it's a set")
		check(t, os.MkdirAll(input+"/etc", 0o777))
		check(t, os.WriteFile(input+"/etc/rc.conf", []byte("a\x00b"), 0o644))
		check(t, os.WriteFile(input+"/go", []byte("#!/bin/sh\necho ran"), 0o755))
		check(t, os.Symlink("etc/rc.conf", input+"/link"))
		check(t, h.Begin(t.Context(), Trial{Input: input}))
		must(Output(t.Context(), h, `cd "$TWICE_FILES" && cp -R "$TWICE_INPUT" copy && "$TWICE_INPUT/go" >out && ln -s out alias && mkfifo pipe`))(t)
		var log bytes.Buffer
		must(h.End(t.Context(), &log, dir+"/back"))(t)
		if read(dir+"/back/copy/link") != "a\x00b" || read(dir+"/back/copy/etc/rc.conf") != "a\x00b" || read(dir+"/back/out") != "ran\n" {
			t.Error("files changed on the way")
		}
		if _, err := os.Lstat(dir + "/back/alias"); err == nil || !strings.Contains(log.String(), `"alias"`) {
			t.Errorf("a link came back, or was dropped in silence: %q", &log)
		}

		check(t, h.Begin(t.Context(), Trial{Input: input + "/go"}))
		if out := must(Output(t.Context(), h, `"$TWICE_INPUT"; ls "$TWICE_FILES"`))(t); string(out) != "ran\n" {
			t.Errorf("the second trial saw %q", out)
		}
		must(h.End(t.Context(), nil, ""))(t)

		check(t, os.Symlink(".", input+"/loop"))
		for _, bad := range []string{input, dir + "/absent"} {
			if err := h.Begin(t.Context(), Trial{Input: bad}); fault.Of(err) != fault.Input {
				t.Errorf("sending %s gave %v", bad, err)
			}
		}
		check(t, h.Begin(t.Context(), Trial{}))
	})
}

func TestArmedBatchWaitsForItsTime(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, _ string) {
		at := clock.Now().Add(200 * time.Millisecond)
		o := must(h.Run(t.Context(), Batch{At: at, Commands: []Command{{Script: "true"}}}))(t)[0]
		if o.Started < at || o.Started > clock.Now() {
			t.Errorf("started %v after its time", o.Started.Sub(at))
		}
	})
}

func TestTooMuchCapturedIsAFailure(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, _ string) {
		_, err := Output(t.Context(), h, "dd if=/dev/zero bs=1048576 count=17 2>/dev/null")
		if err == nil || !strings.Contains(err.Error(), "more than 16 MiB") {
			t.Errorf("got %v", err)
		}
	})
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestFullDiskOnTheControllerIsAnErrorAndStillResets(t *testing.T) {
	eachKind(t, func(t *testing.T, h Host, dir string) {
		check(t, h.Begin(t.Context(), Trial{Reset: []Command{{Script: "echo a"}, {Script: "echo done >" + dir + "/notes"}}}))
		_, err := h.Run(t.Context(), Batch{Log: fullDisk{}, Commands: []Command{{Script: "echo a; sleep 60"}}})
		if !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("Run: %v", err)
		}
		if _, err := h.End(t.Context(), fullDisk{}, ""); !errors.Is(err, syscall.ENOSPC) || read(dir+"/notes") == "" {
			t.Errorf("End: %v", err)
		}
	})
}
