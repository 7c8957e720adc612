package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"twice/internal/experiment"
	"twice/internal/lab"
)

func parse(t *testing.T, dir, labText, text string) (*experiment.Lab, *experiment.Experiment) {
	t.Helper()
	file, err := experiment.ParseLab("lab.toml", dir, []byte(labText))
	if err != nil {
		t.Fatal(err)
	}
	e, err := experiment.Parse("e.toml", dir, []byte("title = 't'\n"+text))
	if err != nil {
		t.Fatal(err)
	}
	return file, e
}

func TestShape(t *testing.T) {
	for _, c := range []struct {
		vm, dut      string
		cpus, queues int
	}{
		{"nic = 'virtio'", "", 1, 1},
		{"cpus = 4", "", 4, 4},
		{"cpus = 4\nqueues = 2", "", 4, 2},
		{"cpus = 4\nqueues = 1", "dut.cores = 2", 2, 2},
		{"cpus = 4\nqueues = 1", "dut.nic.queues = 3", 4, 3},
		{"cpus = 4\nnic = 'e1000'", "", 4, 1},
	} {
		file, e := parse(t, ".", "[hosts.dut.vm]\n"+c.vm, c.dut)
		if cpus, queues := shape(file.Hosts[0], e.Cases[0]); cpus != c.cpus || queues != c.queues {
			t.Errorf("%+v: %d CPUs and %d queues", c, cpus, queues)
		}
	}
}

func TestPlacement(t *testing.T) {
	for _, c := range []struct {
		cores []int
		cpus  int
		want  string // source, sink, guest, io
	}{
		{[]int{0}, 1, "{[0] [0] [0] [0]}"},
		{[]int{0, 1}, 2, "{[0] [0] [1] [1]}"},
		{[]int{5, 6, 7}, 2, "{[5] [5] [6 7] [6 7]}"},
		{[]int{4, 5, 6, 7}, 2, "{[4] [5] [6 7] [5]}"},
		{[]int{4, 5, 6, 7}, 1, "{[4] [5] [7] [5]}"},
	} {
		if got := fmt.Sprint(place(c.cores, c.cpus)); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	// Guests as testers would like one core more for the source, and two for the sink.
	for cores, want := range map[int]string{2: "{[0] [0] [1] [1]}", 4: "{[1] [0] [3] [2]}", 6: "{[0 3] [1 2] [5] [4]}", 8: "{[0 3] [1 2] [7] [4]}"} {
		if got := fmt.Sprint(placeAll([]int{0, 1, 2, 3, 4, 5, 6, 7}[:cores], 1, 1, 2)); got != want {
			t.Errorf("%d cores: got %s", cores, got)
		}
	}
	file, _ := parse(t, ".", "[hosts.source]\ncpus = '1-2'\n[hosts.dut]\ncpus = '4-6'\nvm.cpus = 2", "")
	if p, ok := stated(file, 2); !ok || fmt.Sprint(p) != "{[1 2] [1] [4 5] [6]}" {
		t.Errorf("got %v, %v", p, ok)
	}
}

func TestContentsHaveWhatACaseNames(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "setup"), []byte("#!/bin/sh\nethtool -K in0 gro off"), 0o755); err != nil {
		t.Fatal(err)
	}
	file, e := parse(t, dir, "[hosts.dut]\nready = 'pgrep x'\nvm.nic = 'rtl8139'", `
dut = { rules = 0, files = "setup" }
vars.TOOL = "bpftool"
steps.dut.startup = ["timeout 5 tcpdump|wc"]
steps.sink.startup = ["elsewhere"]
`)
	got := (&Options{File: file}).contents(file.Hosts[0], e.Cases[0], lab.Info{})
	for _, word := range []string{"nft", "ethtool", "bpftool", "tcpdump", "pgrep", "8139cp"} {
		if !slices.Contains(got.Words, word) {
			t.Errorf("no %s in %v", word, got.Words)
		}
	}
	if slices.Contains(got.Words, "elsewhere") || got.AllNICs {
		t.Errorf("too much: %+v", got)
	}
}

func TestTheExampleLabsAreValid(t *testing.T) {
	names, _ := filepath.Glob("../../../examples/labs/guest*.toml")
	if len(names) == 0 {
		t.Fatal("no examples")
	}
	for _, name := range names {
		file, err := experiment.LoadLab(name)
		if err == nil {
			err = checkFile(file)
		}
		if err != nil {
			t.Error(err)
		}
	}
}
