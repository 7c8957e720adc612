package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/local"
	"twice/internal/plan/path"
)

// Init does the work of a Linux guest's first process, and returns its
// connection to the controller. If that fails it ends the guest.
func Init() (io.ReadWriter, error) {
	if os.Getpid() != 1 || os.Getenv("TWICE_GUEST") == "" {
		return nil, errors.New("--guest is for the first process of a guest that Twice boots")
	}
	channel, err := bringUp()
	if err != nil {
		// Were this process to exit, a panic would push the reason off the screen.
		fmt.Fprintln(os.Stderr, "twice:", err)
		unix.IoctlSetInt(2, unix.TCSBRK, 1) // tcdrain
		unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
	return channel, err
}

func bringUp() (*os.File, error) {
	if err := unix.Mount("dev", "/dev", "devtmpfs", 0, ""); err != nil {
		return nil, fmt.Errorf("mounting /dev: %w; the kernel needs CONFIG_DEVTMPFS", err)
	}
	unix.Unmount("/proc", unix.MNT_DETACH) // older kernels would not let Settle mount it again
	if err := local.Settle(local.Place{}); err != nil {
		return nil, err
	}
	// Steps and probes may want these, and a kernel may lack them.
	for dir, kind := range map[string]string{"/sys/kernel/tracing": "tracefs", "/sys/kernel/debug": "debugfs", "/sys/fs/bpf": "bpf"} {
		unix.Mount(kind, dir, kind, 0, "")
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		os.Symlink("/proc/self/fd"+target, "/dev/"+name)
	}
	unix.Sethostname([]byte("guest"))
	// The second bus appears with a driver of the first.
	loadDrivers("pci")
	loadDrivers("virtio")
	if err := namePorts(); err != nil {
		return nil, err
	}
	return openChannel()
}

// loadDrivers loads the modules that a bus's devices ask for. Most have none.
func loadDrivers(bus string) {
	args := []string{"-q", "-a"}
	devices, _ := filepath.Glob("/sys/bus/" + bus + "/devices/*")
	for _, dir := range devices {
		alias, err := os.ReadFile(dir + "/modalias")
		_, unbound := os.Stat(dir + "/driver")
		if err == nil && unbound != nil {
			args = append(args, strings.TrimSpace(string(alias)))
		}
	}
	if len(args) > 2 {
		modprobe := exec.Command("/sbin/modprobe", args...)
		modprobe.Stderr = os.Stderr
		modprobe.Run()
	}
}

// namePorts gives the ports their names in the lab.
func namePorts() error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	names := map[string]string{
		path.InMAC:     path.InPort,
		path.OutMAC:    path.OutPort,
		path.SourceMAC: path.SourcePort,
		path.SinkMAC:   path.SinkPort,
	}
	links = slices.DeleteFunc(links, func(l netlink.Link) bool { return names[l.Attrs().HardwareAddr.String()] == "" })
	if len(links) == 0 {
		return errors.New("the kernel has no driver for the guest's ports; it needs CONFIG_VIRTIO_PCI and CONFIG_VIRTIO_NET " +
			"or the driver for vm.nic, built in or in lib/modules beside the image")
	}
	for _, link := range links {
		name := names[link.Attrs().HardwareAddr.String()]
		if err := netlink.LinkSetName(link, name); err != nil {
			return fmt.Errorf("naming %s: %w", name, err)
		}
	}
	return nil
}

func openChannel() (*os.File, error) {
	// The port's name comes a moment after its driver.
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		ports, _ := filepath.Glob("/sys/class/virtio-ports/*")
		for _, dir := range ports {
			if name, _ := os.ReadFile(dir + "/name"); string(name) == qemu.ChannelName+"\n" {
				return os.OpenFile("/dev/"+filepath.Base(dir), os.O_RDWR, 0)
			}
		}
	}
	return nil, errors.New("the kernel has no driver for the link to the controller; " +
		"it needs CONFIG_VIRTIO_PCI and CONFIG_VIRTIO_CONSOLE")
}
