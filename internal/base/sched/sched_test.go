package sched

import (
	"runtime"
	"testing"
)

func TestThreadsHaveRoomBeyondTheCPUsThatGoCounted(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	MakeRoom(8)
	MakeRoom(1)
	if n := runtime.GOMAXPROCS(0); n <= 8 {
		t.Errorf("%d threads can run at once", n)
	}
}
