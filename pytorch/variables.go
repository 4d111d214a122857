package pytorch

// Python looks through the script's variables now and then, and tells the server which tensors they lead to.

import (
	"github.com/gotpu/gotpu/dispatch/inspect"
	"github.com/gotpu/gotpu/dispatch/strided"
)

type variable struct {
	Name    string `json:"name"`
	Tensors []struct {
		tensor
		// Path leads from the variable to the tensor, as "model.fc.weight".
		Path string       `json:"path"`
		Role strided.Role `json:"role"`
	} `json:"tensors"`
}

func init() {
	handle("variables", (*Server).setVariables)
	handle("gradients", func(s *Server, pairs [][2]int64) any {
		for _, addresses := range pairs {
			parameter, gradient := s.storages.computed(addresses[0]), s.storages.computed(addresses[1])
			if parameter != nil && gradient != nil {
				gradient.MarkGradientOf(parameter)
			}
		}
		return nil
	})
	handle("name_owners", func(_ *Server, message string) any { return inspect.NameOwners(message) })
}

// computed returns the storage at an address, or nil if there is none.
func (all *storages) computed(address int64) *strided.Storage {
	return all.slots[address>>addressBits].storage
}

// setVariables replaces the catalogue.
func (s *Server) setVariables(variables []variable) any {
	for name := range s.variables {
		inspect.Catalogue(name)
	}
	for _, slot := range s.storages.slots {
		if slot.storage != nil {
			slot.storage.Unlist()
		}
	}
	s.variables = map[string]bool{}
	for _, v := range variables {
		var listings []inspect.Listing
		for _, t := range v.Tensors {
			if storage := s.storages.computed(t.Address); storage != nil {
				listings = append(listings, storage.List(t.Path, t.at(t.Address), t.Role))
			}
		}
		inspect.Catalogue(v.Name, listings...)
		s.variables[v.Name] = true
	}
	return nil
}
