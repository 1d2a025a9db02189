package sandbox

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Merge lays the spec that a client gives over a session's, which is nil for a new one. It replaces each list that
// is given, so that a repeated flag does not pile up. The notices tell where the result is not what was given or stored.
func Merge(stored, given *sandboxv1.Spec) (spec *sandboxv1.Spec, notices []string) {
	spec = proto.CloneOf(cmp.Or(stored, &sandboxv1.Spec{}))
	chosen := given.GetImage() != "" || given.GetDockerfile() != "" || given.GetDevcontainer() && !stored.GetDevcontainer()
	if chosen {
		spec.Image, spec.Dockerfile = "", ""
	}
	dropIfGiven(&spec.Mounts, given.GetMounts())
	dropIfGiven(&spec.Hidden, given.GetHidden())
	dropIfGiven(&spec.Publish, given.GetPublish())
	dropIfGiven(&spec.AllowHosts, given.GetAllowHosts())
	dropIfGiven(&spec.AddHosts, given.GetAddHosts())
	proto.Merge(spec, given)
	if spec.NetworkIsDefault = false; !spec.GetDevcontainer() {
		spec.DevcontainerSettings = nil
	}

	// A session stays where its files are, and within the limits that it had.
	hadOwn := cmp.Or(stored.GetImage(), stored.GetDockerfile(), stored.GetBuiltImage()) != ""
	if hadOwn && spec.GetContainer() != "" {
		spec.Container = ""
		notices = append(notices, "the session keeps its own sandbox; Spec.container is for a new one")
	} else if stored.GetContainer() != "" && chosen {
		spec.Image, spec.Dockerfile, spec.Devcontainer = "", "", nil
		notices = append(notices, fmt.Sprintf("the session stays in the container %q; another image is for a new one", spec.GetContainer()))
	}
	if stored.GetNetwork() == "none" && given.GetNetworkIsDefault() {
		spec.Network = stored.GetNetwork()
		notices = append(notices, "the session keeps its network none over your standing setting; give Spec.network to change it")
	}
	if earlier := stored.GetAllowHosts(); len(earlier) > 0 && !slices.Equal(earlier, spec.GetAllowHosts()) {
		notices = append(notices, fmt.Sprintf("the session's allowed hosts are now %q, in place of %q", spec.GetAllowHosts(), earlier))
	}
	if earlier := cmp.Or(stored.GetImage(), stored.GetBuiltImage()); earlier != "" && buildsPastLimits(spec) {
		spec.Image, spec.Dockerfile = earlier, ""
		notices = append(notices, "the image is not built again, as a build has an open network and could run what the model wrote; to change it, give Spec.image or start a new session")
	}
	return spec, notices
}

func dropIfGiven[T string | *sandboxv1.Mount](stored *[]T, given []T) {
	if len(given) > 0 {
		*stored = nil
	}
}

// buildsPastLimits reports whether a build, whose network is open, would run files that a model without one could write.
func buildsPastLimits(spec *sandboxv1.Spec) bool {
	builds := spec.GetDockerfile() != "" || spec.GetDevcontainer() && spec.GetImage() == ""
	closed := len(spec.GetAllowHosts()) > 0 || spec.GetDevcontainer() && spec.GetNetwork() == "none"
	return builds && closed && spec.GetBranch() == nil
}

// needsNewService reports whether a spec has a field that PrepareResponse.heeds_environment vouches for.
func needsNewService(spec *sandboxv1.Spec) bool {
	return len(spec.GetAllowHosts()) > 0 || len(spec.GetAddHosts()) > 0 || spec.GetContainer() != "" || spec.GetDevcontainer()
}
