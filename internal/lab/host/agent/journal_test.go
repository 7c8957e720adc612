package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab/host/rpc"
	"twice/internal/testenv/fuzz"
)

const sampleJournal = `
{"Boot":"old","Opening":{"ID":"T"}}
{"Boot":"old","Undo":{"What":"lasting","Lasting":true}}
{"Boot":"old","Undo":{"What":"lost in the reboot"}}
{"Boot":"old","Group":10}
{"Boot":"new","Undo":{"What":"torn by a full di
{"Boot":"new","Undo":{"What":"due"}}
{"Boot":"new","Undo":{"What":"done"}}
{"Boot":"new","Group":11}
{"Boot":"new","Group":12}
{"Boot":"new","Group":13,"PIDSpace":"another"}
{"Boot":"new","Gone":11}
{"Boot":"new","ResetDone":true}
{"Boot":"new","Undone":4}`

func TestJournalLeavesOnlyWhatIsStillToDo(t *testing.T) {
	s := scopeOf(parseJournal([]byte(sampleJournal)), "new", "")
	var due []string
	for _, u := range s.undos {
		if u != nil {
			due = append(due, u.What)
		}
	}
	if _, ok := s.inherited[12]; !ok || len(s.inherited) != 1 || !s.resetDone || !slices.Equal(due, []string{"lasting", "due"}) {
		t.Errorf("groups %v, reset done %v, undo %q", s.inherited, s.resetDone, due)
	}
}

func TestReplaySparesAStrangerWithTheSameID(t *testing.T) {
	for age, want := range map[time.Duration]syscall.Signal{0: syscall.SIGTERM, time.Hour: syscall.SIGKILL} {
		cmd := exec.Command("sleep", "600")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		s := &scope{inherited: map[int]clock.Time{cmd.Process.Pid: clock.Now().Add(-age)}}
		s.endProcesses()
		cmd.Process.Kill()
		if cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != want {
			t.Errorf("a group journaled %v ago ended by %v", age, cmd.ProcessState)
		}
	}
}

func FuzzJournal(f *testing.F) {
	fuzz.Add(f, []byte(sampleJournal))
	fuzz.Add(f, []byte(`{"Undone":-1}`+"\n"+`{"Opening":{}}`+"\n"+`{"Undone":9}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if entries := parseJournal(text); len(entries) > 0 && len(scopeOf(entries, "new", "").undos) >= len(entries) {
			t.Error("more undo scripts than entries")
		}
	})
}

// Whatever bytes arrive, the agent must end when they do.
func FuzzConnection(f *testing.F) {
	const preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	fuzz.Add(f, []byte("typed by mistake\n"))
	fuzz.Add(f, []byte(preface))
	fuzz.Add(f, []byte(preface+"\x00\x00\x0f\x01\x05\x00\x00\x00\x01\x83\x86\x04\x0b/lease/ping"))
	f.Fuzz(func(t *testing.T, data []byte) {
		t.Parallel() // after a broken frame net/http lingers for a second
		var mux rpc.Mux
		LeasePing.Handle(&mux, new(keeper).ping)
		rpc.Serve(context.Background(), bytes.NewReader(data), io.Discard, &mux)
	})
}

// Whatever a request holds, the agent must answer it and the next. No script
// runs here: a closed scope refuses them all while they are still armed.
func FuzzRequests(f *testing.F) {
	methods := []string{
		string(LeaseClaim), string(LeasePing), string(LeaseHold), string(TrialJournal),
		string(TrialEnd), string(TrialFiles), string(StepsRun), string(StepsFollow),
	}
	for i := range methods {
		fuzz.Add(f, uint8(i), []byte(`{"Role":"../dut","Lease":-1,"Commands":[{"Timeout":-1}],"At":-5}`))
		fuzz.Add(f, uint8(i), []byte("7"))
	}
	ours, theirs := net.Pipe()
	f.Cleanup(func() { ours.Close() })
	var mux rpc.Mux
	(&keeper{options: Options{Disposable: true}, session: &scope{closed: true}}).register(&mux)
	go rpc.Serve(context.Background(), theirs, theirs, &mux)
	conn, err := rpc.Dial(context.Background(), ours, ours)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, method uint8, request []byte) {
		_, err := rpc.Method[json.RawMessage, any](methods[int(method)%len(methods)]).Call(t.Context(), conn, request)
		if err != nil && bytes.Contains([]byte(err.Error()), []byte("a bug in")) {
			t.Error(err)
		}
		if _, err := LeasePing.Call(t.Context(), conn, struct{}{}); err != nil {
			t.Fatal(err)
		}
	})
}

func TestRoleNamesStayInTheStateFolder(t *testing.T) {
	state := t.TempDir()
	t.Setenv("TWICE_STATE", state)
	roles := []string{"dut", "../dut", "a/b", "a%2Fb"}
	for _, role := range roles {
		h, holder, err := lockHome(Claim{Role: role})
		if h == nil {
			t.Fatalf("%q is held by %q: %v", role, holder, err)
		}
		defer h.unlock()
	}
	if homes, _ := os.ReadDir(state); len(homes) != len(roles) {
		t.Errorf("homes: %v", homes)
	}
}
