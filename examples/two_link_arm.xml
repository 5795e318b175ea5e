<!-- Two position servos in the horizontal plane, and a post that the arm's tip meets when it swings far left. -->
<mujoco model="two links">
  <compiler angle="radian"/>
  <option integrator="implicitfast"/>
  <default>
    <joint axis="0 0 1" range="-2 2"/>
    <position kp="200" dampratio="1" inheritrange="1" forcerange="-20 20"/>
  </default>
  <worldbody>
    <light pos="0 0 2"/>
    <geom name="post" type="cylinder" pos="0.1 0.55 0" size="0.03 0.1"/>
    <body>
      <joint name="shoulder"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.02"/>
      <body pos="0.3 0 0">
        <joint name="elbow"/>
        <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.02"/>
        <site name="forearm" type="capsule" fromto="0 0 0 0.3 0 0" size="0.025" rgba="0 0 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/>
  </actuator>
  <sensor>
    <touch name="contact" site="forearm"/>
  </sensor>
</mujoco>
