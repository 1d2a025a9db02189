package pods

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/docker/docker/api/types/mount"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

const (
	nameLabel, sandboxName = "app.kubernetes.io/name", "longhaul-sandbox"
	// networkLabel is what network policies select by.
	networkLabel = "longhaul/network"
	sessionLabel = "longhaul/session"
	// writerLabel is a hash of box.Options.Writer.
	writerLabel = "longhaul/writer"
	holderLabel = "longhaul/holder"

	// folderAnnotation and preludeAnnotation give a box's fields to the replicas that join it.
	folderAnnotation  = "longhaul/folder"
	preludeAnnotation = "longhaul/prelude"
	// fenceAnnotation is box.Options.Fence.
	fenceAnnotation = "longhaul/fence"
	// usedAnnotation changes when another replica than the holder has had calls.
	usedAnnotation = "longhaul/used"
	// endedAnnotation says why a replica has ended the pod.
	endedAnnotation = "longhaul/ended"

	containerName = "sandbox"
	// claimVolume is the data folder. filesVolume has what setUpFiles writes.
	claimVolume, filesVolume, sharedMemoryVolume = "workspaces", "files", "shm"
	// nonRoot is the sandboxes' user and group when sandboxd is root.
	nonRoot = 65532
)

// setUpFiles runs in an init container, since the sandbox's user may not change the image's own files.
// Without a line for the user, whoami, ssh and some runtimes fail.
const setUpFiles = `PATH=/usr/bin:/bin:$PATH; cd /longhaul && mkdir -p folder && : >file || exit
{ grep . /etc/passwd; grep -q "^[^:]*:[^:]*:$1:" /etc/passwd || echo "$2"; } 2>/dev/null >passwd
{ cat /etc/gitconfig; printf '\n%s' "$3"; } 2>/dev/null >gitconfig`

// user is whom commands run as, so that sandboxd and they can change each other's files.
func user() (uid, gid int) {
	if os.Getuid() <= 0 {
		return nonRoot, nonRoot
	}
	return os.Getuid(), os.Getgid()
}

func podName(session string) string {
	session = regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(session), "-")
	return fmt.Sprintf("longhaul-%.36s-%.12s", session, strings.ToLower(rand.Text()))
}

func writerHash(session string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(session))) }

// describe gives a pod that meets the "restricted" security level. It holds no variable of the plan's, as those may be secrets.
func (c *cluster) describe(name string, options box.Options, layout *spec.Layout) *core.Pod {
	uid, gid := user()
	sandbox := c.container(containerName, options.Image, readScript)
	sandbox.Stdin, sandbox.StdinOnce = true, true
	sandbox.VolumeMounts = c.volumeMounts(layout)
	if len(layout.Mounts) > 0 {
		sandbox.WorkingDir = spec.Workspace
	}
	passwd := fmt.Sprintf("%s:x:%d:%d::%s:%s", box.UserName, uid, gid, spec.Home, box.ShellPath)
	files := c.container("files", options.Image, setUpFiles, "sh", fmt.Sprint(uid), passwd, layout.GitConfig)
	files.VolumeMounts = []core.VolumeMount{{Name: filesVolume, MountPath: "/longhaul"}}

	pod := &core.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Labels:      map[string]string{nameLabel: sandboxName, networkLabel: options.Plan.Network, holderLabel: c.self.id},
			Annotations: map[string]string{folderAnnotation: layout.Folder, preludeAnnotation: layout.Prelude},
		},
		Spec: core.PodSpec{
			InitContainers: []core.Container{files},
			Containers:     []core.Container{sandbox},
			Volumes: []core.Volume{
				{Name: claimVolume, VolumeSource: core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: c.VolumeClaim}}},
				inMemory(filesVolume, 4<<20),
				inMemory(sharedMemoryVolume, box.SharedMemory(c.MemoryBytes)),
			},
			RestartPolicy: core.RestartPolicyNever,
			// The shell ignores SIGTERM. With 0, a deleted pod would vanish while its commands still ran.
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			// With an fsGroup, the kubelet would walk the whole volume.
			SecurityContext: &core.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(uid)), RunAsGroup: new(int64(gid)),
				SeccompProfile: &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault},
			},
		},
	}
	if len(validation.IsValidLabelValue(options.Session)) == 0 {
		pod.Labels[sessionLabel] = options.Session
	}
	if options.Writer != "" {
		pod.Labels[writerLabel], pod.Annotations[fenceAnnotation] = writerHash(options.Writer), fmt.Sprint(options.Fence)
	}
	if options.Plan.Network == "none" {
		// A policy drops packets, so each look-up would wait for its timeout.
		pod.Spec.DNSPolicy, pod.Spec.DNSConfig = core.DNSNone, &core.PodDNSConfig{Nameservers: []string{"127.0.0.1"}}
	}
	for _, entry := range options.Plan.Hosts.Added {
		host, address, _ := strings.Cut(entry, ":")
		pod.Spec.HostAliases = append(pod.Spec.HostAliases, core.HostAlias{IP: address, Hostnames: []string{host}})
	}
	return pod
}

// container runs a shell script within the limits.
func (c *cluster) container(name, image string, script ...string) core.Container {
	command := []string{box.ShellPath, "-c"}
	for _, word := range script {
		// The kubelet would expand $(NAME).
		command = append(command, strings.ReplaceAll(word, "$", "$$"))
	}
	milliCPUs := int64(c.CPUs * 1000)
	return core.Container{
		Name: name, Image: image, ImagePullPolicy: core.PullIfNotPresent, Command: command,
		TerminationMessagePolicy: core.TerminationMessageFallbackToLogsOnError,
		Resources: core.ResourceRequirements{
			Limits: resources(milliCPUs, c.MemoryBytes, c.DiskBytes),
			// A sandbox mostly waits for the model.
			Requests: resources(min(milliCPUs, 50), min(c.MemoryBytes, 256<<20), min(c.DiskBytes, 256<<20)),
		},
		SecurityContext: &core.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &core.Capabilities{Drop: []core.Capability{"ALL"}}},
	}
}

func resources(milliCPUs, memoryBytes, diskBytes int64) core.ResourceList {
	return core.ResourceList{
		core.ResourceCPU:              *resource.NewMilliQuantity(milliCPUs, resource.DecimalSI),
		core.ResourceMemory:           *resource.NewQuantity(memoryBytes, resource.BinarySI),
		core.ResourceEphemeralStorage: *resource.NewQuantity(diskBytes, resource.BinarySI),
	}
}

func inMemory(name string, bytes int64) core.Volume {
	source := &core.EmptyDirVolumeSource{Medium: core.StorageMediumMemory, SizeLimit: resource.NewQuantity(bytes, resource.BinarySI)}
	return core.Volume{Name: name, VolumeSource: core.VolumeSource{EmptyDir: source}}
}

// volumeMounts takes a layout whose sources all lie in the data folder, as those of an upload do.
func (c *cluster) volumeMounts(layout *spec.Layout) []core.VolumeMount {
	byTarget := map[string]bool{}
	var mounts []core.VolumeMount
	add := func(m core.VolumeMount) {
		if !byTarget[m.MountPath] {
			byTarget[m.MountPath], mounts = true, append(mounts, m)
		}
	}
	addFile := func(name, target string) {
		add(core.VolumeMount{Name: filesVolume, SubPath: name, MountPath: target, ReadOnly: true})
	}
	for _, m := range layout.Mounts {
		switch {
		case m.Type == mount.TypeTmpfs:
			addFile("folder", m.Target)
		case m.Source == os.DevNull:
			addFile("file", m.Target)
		default:
			relative, _ := filepath.Rel(c.DataDir, m.Source)
			add(core.VolumeMount{Name: claimVolume, SubPath: filepath.ToSlash(relative), MountPath: m.Target, ReadOnly: m.ReadOnly})
		}
	}
	add(core.VolumeMount{Name: sharedMemoryVolume, MountPath: sharedMemory})
	for _, name := range []string{"passwd", "gitconfig"} {
		addFile(name, path.Join("/etc", name))
	}
	return mounts
}
