package guest

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
	"twice/internal/lab/guest/initramfs"
	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/host"
	"twice/internal/plan/device"
)

// memoryFile returns a file that leaves nothing behind, however the run ends.
func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// ownPath is how other processes reach an entry of this one's /proc/self.
func ownPath(entry string) string { return fmt.Sprintf("/proc/%d/%s", os.Getpid(), entry) }

// kernelCmdline makes any trouble end the guest, so that none goes unnoticed.
// The case's settings come last and win.
func kernelCmdline(settings map[string]string, kvm bool) (string, error) {
	words, err := device.Cmdline(settings)
	base := "console=ttyS0 panic=-1 oops=panic"
	if !kvm {
		base += " no_timer_check" // a busy machine delays the emulated timer, and the check panics
	}
	return strings.TrimSpace(base + " " + words), err
}

// pack gives config a kernel and an initramfs for the case.
func (g *guest) pack(ctx context.Context, config *qemu.Config, image string) error {
	cache, err := initramfs.DefaultCache()
	if err != nil {
		return err
	}
	kernel, err := cache.Open(ctx, image)
	if err != nil {
		return err
	}
	if config.Cmdline, err = kernelCmdline(g.c.Tuning[g.given.Name].Boot, config.KVM); err != nil {
		return err
	}
	archive, err := memoryFile("initramfs")
	if err != nil {
		return err
	}
	config.Kernel, config.Initrd = kernel.Image, fmt.Sprint("/proc/self/fd/", g.files.Add(archive))
	contents := g.lab.contents(g.given, g.c, g.lab.info)
	contents.Agent = ownPath("exe") // a rebuild may replace the binary during a run
	if err := kernel.Write(ctx, archive, contents); err != nil {
		return err
	}
	size, err := archive.Seek(0, io.SeekCurrent)
	// For a moment the guest holds the archive and its files, and those may fill
	// only half of the memory that is left.
	const kernelsOwn, usual = 128 << 20, 1 << 30
	least := kernelsOwn + 3*size
	config.Memory = cmp.Or(config.Memory, max(usual, 2*least))
	if config.Memory < least {
		return fault.Inputf(`%s: vm.memory is too small for the guest's programs and modules; give at least "%dM"`,
			g.given.Place, least>>20+1)
	}
	return err
}

// bootKernel boots a Linux kernel with the agent as its first process.
func (g *guest) bootKernel(ctx context.Context, config qemu.Config, image string) error {
	if err := g.pack(ctx, &config, image); err != nil {
		return err
	}
	socket, number, err := g.files.Socket()
	if err != nil {
		return err
	}
	config.Channel = number
	if g.machine, err = qemu.Start(ctx, g.lab.program, config, &g.files, g.cpus, g.console); err != nil {
		socket.Close()
		return err
	}
	booting, booted := g.machine.Booting(ctx, cmp.Or(g.lab.boot, kernelBootTimeout))
	defer booted()
	// Attach has a deadline of its own, so it must not start before the agent has.
	in := bufio.NewReader(socket)
	stop := context.AfterFunc(booting, func() { socket.Close() })
	if _, err := in.Peek(1); err != nil {
		<-booting.Done()
	}
	if !stop() {
		return context.Cause(booting)
	}
	agent, err := host.Attach(booting, g.given.Name, struct {
		io.Reader
		io.WriteCloser
	}{in, socket})
	if err != nil {
		return cmp.Or(context.Cause(booting), err)
	}
	g.node.Host = agent
	return nil
}
