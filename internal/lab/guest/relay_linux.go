package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"

	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/local"
)

// Relay joins in and out to the sshd of the guest that a QEMU process runs. Its
// port is open only in that process's network namespace.
func Relay(machine int, in io.Reader, out io.Writer) error {
	var conn net.Conn
	err := local.Inside(machine, func() error {
		// Only a guest's namespace is without links, so a stale id leads nowhere else.
		links, err := netlink.LinkList()
		if err != nil {
			return err
		}
		for _, link := range links[1:] {
			if link.Attrs().Flags&net.FlagUp != 0 {
				return fmt.Errorf("process %d runs no guest", machine)
			}
		}
		if err = netlink.LinkSetUp(links[0]); err == nil {
			conn, err = net.Dial("tcp4", "127.0.0.1:"+strconv.Itoa(qemu.SSHPort))
		}
		return err
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		io.Copy(conn, in)
		conn.Close()
	}()
	// QEMU accepts at once, and then asks a booting guest ever more seldom.
	conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.CopyN(out, conn, 1); err != nil {
		return errors.New("the guest's sshd does not answer")
	}
	conn.SetReadDeadline(time.Time{})
	if _, err = io.Copy(out, conn); errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
