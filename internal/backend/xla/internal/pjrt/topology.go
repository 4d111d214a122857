package pjrt

import (
	"errors"
	"slices"
)

// ForTopology returns a client for devices that are not here, such as "v5e:2x4". It opens no device,
// and can only compile. It takes the part of the first process.
func (p *Plugin) ForTopology(name string, options map[string]any) (*Client, error) {
	defer keepSignals()()
	args := &struct {
		head
		name     list[byte]
		options  list[namedValue]
		topology uintptr
	}{name: listOf([]byte(name))}
	var unpin func()
	args.options, unpin = namedValues(options)
	defer unpin()
	if err := call(p, topologyCreate, args); err != nil {
		return nil, err
	}
	c := &Client{Plugin: p, topology: args.topology}
	platform, err1 := get[text](p, topologyPlatformName, c.topology)
	version, err2 := get[text](p, topologyVersion, c.topology)
	descriptions, err3 := get[handles](p, topologyDescriptions, c.topology)
	err := errors.Join(err1, err2, err3)
	for _, description := range descriptions.all() {
		d, failed := p.describeDevice(description)
		err = errors.Join(err, failed)
		c.All = append(c.All, d)
	}
	c.Platform, c.Version = platform.String(), version.String()
	c.Devices = slices.DeleteFunc(slices.Clone(c.All), func(d Device) bool { return d.Process != 0 })
	if err == nil && len(c.Devices) == 0 {
		err = errors.New("the topology has no devices")
	}
	if err != nil {
		p.destroy(topologyDestroy, c.topology)
		return nil, err
	}
	return c, nil
}

// CompileOnly reports whether the client is from ForTopology.
func (c *Client) CompileOnly() bool { return c.topology != 0 }

// CompilerVersion is the same for a real client and for one that only compiles.
func (c *Client) CompilerVersion() string {
	if c.CompileOnly() {
		return c.Version
	}
	topology, err := get[uintptr](c.Plugin, clientTopology, c.handle)
	if err != nil {
		return c.Version
	}
	version, err := get[text](c.Plugin, topologyVersion, topology)
	if err != nil {
		return c.Version
	}
	return version.String()
}
