// Package bundle carries files between controller and hosts as tar streams.
// Only folders and regular files travel, and nothing lands outside its folder.
package bundle

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// Links says what Pack does with a symbolic link.
type Links bool

// A link is sent as what it points to, or as a link, which Unpack leaves out.
const (
	Follow Links = true
	Keep   Links = false
)

// Pack writes files or folders to w. paths has them by their names in the stream.
func Pack(w io.Writer, paths map[string]string, links Links) error {
	p := packer{tar.NewWriter(w), links}
	for name, from := range paths {
		if err := p.add(from, name, nil); err != nil {
			return err
		}
	}
	return p.w.Close()
}

type packer struct {
	w     *tar.Writer
	links Links
}

func (p packer) add(from, name string, parents []fs.FileInfo) error {
	stat := os.Lstat
	if p.links == Follow {
		stat = os.Stat
	}
	info, err := stat(from)
	if err != nil {
		return err
	}
	h := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		if slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, info) }) {
			return fmt.Errorf("%s is a link to a folder that holds it", from)
		}
		entries, err := os.ReadDir(from)
		if err != nil {
			return err
		}
		h.Typeflag, h.Name = tar.TypeDir, name+"/"
		if err := p.w.WriteHeader(h); err != nil {
			return err
		}
		for _, e := range entries {
			if err := p.add(filepath.Join(from, e.Name()), path.Join(name, e.Name()), append(parents, info)); err != nil {
				return err
			}
		}
		return nil
	case info.Mode().IsRegular():
		f, err := os.Open(from)
		if err != nil {
			return err
		}
		defer f.Close()
		h.Typeflag, h.Size = tar.TypeReg, info.Size()
		if err := p.w.WriteHeader(h); err != nil {
			return err
		}
		if _, err = io.CopyN(p.w, f, h.Size); err == io.EOF {
			return fmt.Errorf("%s shrank while it was being sent", from)
		}
		return err
	case p.links == Follow:
		return fmt.Errorf("%s is neither a file nor a folder", from)
	}
	h.Typeflag, h.Linkname = tar.TypeSymlink, "."
	return p.w.WriteHeader(h)
}

// Unpack reads a stream into dir, which it makes. It returns the names of the
// entries that it left out for being neither files nor folders.
func Unpack(r io.Reader, dir string) (skipped []string, err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	stream := tar.NewReader(r)
	for {
		h, err := stream.Next()
		if err == io.EOF {
			return skipped, nil
		} else if err != nil {
			return skipped, err
		}
		name := path.Clean(h.Name)
		if !filepath.IsLocal(name) {
			return skipped, fmt.Errorf("the name %q leads out of the folder", h.Name)
		}
		if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
			return skipped, err
		}
		switch h.Typeflag {
		case tar.TypeDir:
			err = root.MkdirAll(name, fs.FileMode(h.Mode).Perm()|0o700)
		case tar.TypeReg:
			err = create(root, name, fs.FileMode(h.Mode).Perm()|0o600, stream)
		case tar.TypeLink: // how a host's own tar sends a file's second name
			err = root.Link(path.Clean(h.Linkname), name)
		default:
			skipped = append(skipped, name)
		}
		if err != nil {
			return skipped, err
		}
	}
}

func create(root *os.Root, name string, mode fs.FileMode, content io.Reader) error {
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}
